//! The survey's code for arm64.

#[rustfmt::skip]
pub const CODE: &[u32] = &[
    0xd140_97ff, // start: sub   sp, sp, ROOM
    0x9100_23f3, //        add   x19, sp, PATH
    0x9140_0a74, //        add   x20, x19, STAT - PATH
    0x9140_0e75, //        add   x21, x19, NAMES - PATH
    0x9140_5276, //        add   x22, x19, VALUE - PATH
    0x5280_05c0, //        mov   w0, '.'
    0x7900_0260, //        strh  w0, [x19]
    0xd280_0037, //        mov   x23, 1                    the path's length
    0x58ff_fedc, //        ldr   x28, SINCE
    0x9400_0016, //        bl    visit
    0xd280_0000, // quit:  mov   x0, 0
    0xd280_0bc8, // exit:  mov   x8, SYS_exit_group
    0xd400_0001, //        svc   0
    0xaa00_03e9, // fail:  mov   x9, x0
    0xaa13_03e1, //        mov   x1, x19
    0xaa17_03e0, //        mov   x0, x23
    0x9400_0005, //        bl    emit
    0xaa14_03e1, //        mov   x1, x20
    0xaa09_03e0, //        mov   x0, x9
    0x9400_0002, //        bl    emit
    0x17ff_fff6, //        b     quit
    0xf81f_8c20, // emit:  str   x0, [x1, -8]!
    0x8aa0_fc02, //        bic   x2, x0, x0, asr 63
    0x9100_2042, //        add   x2, x2, 8
    0xd280_0020, //        mov   x0, 1
    0xd280_0808, //        mov   x8, SYS_write
    0xd400_0001, //        svc   0
    0xeb02_001f, //        cmp   x0, x2
    0xd280_0020, //        mov   x0, 1
    0x54ff_fdc1, //        b.ne  exit
    0xd65f_03c0, //        ret
    0xa9bd_67f8, // visit: stp   x24, x25, [sp, -48]!
    0xf900_0bfe, //        str   x30, [sp, 16]
    0x9280_0c60, //        mov   x0, AT_FDCWD
    0xaa13_03e1, //        mov   x1, x19
    0xd284_2002, //        mov   x2, FRESH
    0xd282_ffe3, //        mov   x3, FIELDS
    0xaa14_03e4, //        mov   x4, x20
    0xd280_2468, //        mov   x8, SYS_statx
    0xd400_0001, //        svc   0
    0xb100_081f, //        cmn   x0, ENOENT
    0x5400_0c20, //        b.eq  done
    0xb7ff_fc60, //        tbnz  x0, 63, fail
    0x7940_3a8a, //        ldrh  w10, [x20, 28]
    0x530c_7d4a, //        lsr   w10, w10, 12              the type
    0x7100_115f, //        cmp   w10, DT_DIR
    0x5400_0101, //        b.ne  check
    0xa948_8680, //        ldp   x0, x1, [x20, 136]
    0xf100_06ff, //        cmp   x23, 1
    0x9a9a_001a, //        csel  x26, x0, x26, eq          the root's device
    0x9a9b_003b, //        csel  x27, x1, x27, eq          and its mount
    0xeb1a_001f, //        cmp   x0, x26
    0xfa5b_0020, //        ccmp  x1, x27, 0, eq
    0x5400_0aa1, //        b.ne  done
    0xf940_3280, // check: ldr   x0, [x20, 96]             ctime
    0xeb1c_001f, //        cmp   x0, x28
    0x5400_048b, //        b.lt  open
    0xaa13_03e1, //        mov   x1, x19
    0xaa17_03e0, //        mov   x0, x23
    0x97ff_ffda, //        bl    emit
    0xaa14_03e1, //        mov   x1, x20
    0xd280_1000, //        mov   x0, 128
    0x97ff_ffd7, //        bl    emit
    0x9280_0c60, //        mov   x0, AT_FDCWD
    0xaa13_03e1, //        mov   x1, x19
    0xaa16_03e2, //        mov   x2, x22
    0xd2a0_0023, //        mov   x3, 65536
    0xd280_09c8, //        mov   x8, SYS_readlinkat
    0xd400_0001, //        svc   0
    0xaa16_03e1, //        mov   x1, x22
    0x97ff_ffcf, //        bl    emit
    0xaa13_03e0, //        mov   x0, x19
    0xaa15_03e1, //        mov   x1, x21
    0xd2a0_0022, //        mov   x2, 65536
    0xd280_0188, //        mov   x8, SYS_llistxattr
    0xd400_0001, //        svc   0
    0xaa15_03f8, //        mov   x24, x21
    0x8b00_02b9, //        add   x25, x21, x0
    0x97ff_ffc7, //        bl    emit
    0xeb19_031f, // value: cmp   x24, x25
    0x5400_0182, //        b.hs  open
    0xaa13_03e0, //        mov   x0, x19
    0xaa18_03e1, //        mov   x1, x24
    0xaa16_03e2, //        mov   x2, x22
    0xd2a0_0023, //        mov   x3, 65536
    0xd280_0128, //        mov   x8, SYS_lgetxattr
    0xd400_0001, //        svc   0
    0xaa16_03e1, //        mov   x1, x22
    0x97ff_ffbd, //        bl    emit
    0x3840_1700, // skip:  ldrb  w0, [x24], 1
    0x35ff_ffe0, //        cbnz  w0, skip
    0x17ff_fff4, //        b     value
    0x7100_115f, // open:  cmp   w10, DT_DIR
    0x5400_05a1, //        b.ne  done
    0x9280_0c60, //        mov   x0, AT_FDCWD
    0xaa13_03e1, //        mov   x1, x19
    0xd280_0002, //        mov   x2, 0
    0xd280_0708, //        mov   x8, SYS_openat
    0xd400_0001, //        svc   0
    0xb7ff_f540, //        tbnz  x0, 63, fail
    0xa902_5fe0, //        stp   x0, x23, [sp, 32]
    0xd120_03ff, //        sub   sp, sp, 2048
    0xf944_13e0, // list:  ldr   x0, [sp, 2080]
    0xf944_17f7, //        ldr   x23, [sp, 2088]
    0x9100_03e1, //        mov   x1, sp
    0xd281_0002, //        mov   x2, 2048
    0xd280_07a8, //        mov   x8, SYS_getdents64
    0xd400_0001, //        svc   0
    0xb7ff_f420, //        tbnz  x0, 63, fail
    0xb400_0320, //        cbz   x0, close
    0xaa01_03f8, //        mov   x24, x1
    0x8b00_0039, //        add   x25, x1, x0
    0xeb19_031f, // entry: cmp   x24, x25
    0x54ff_fea2, //        b.hs  list
    0x9100_4f01, //        add   x1, x24, 19               d_name
    0x7940_2300, //        ldrh  w0, [x24, 16]
    0x8b00_0318, //        add   x24, x24, x0
    0xb940_0020, //        ldr   w0, [x1]
    0x5280_05c2, //        mov   w2, '.'
    0x6b20_205f, //        cmp   w2, w0, uxth
    0x54ff_ff00, //        b.eq  entry
    0x1200_5c00, //        and   w0, w0, 0xffffff
    0x5285_c5c2, //        mov   w2, 0x2e2e                ".."
    0x6b02_001f, //        cmp   w0, w2
    0x54ff_fe80, //        b.eq  entry
    0xf944_17f7, //        ldr   x23, [sp, 2088]
    0x5280_05e0, //        mov   w0, '/'
    0x3837_6a60, //        strb  w0, [x19, x23]
    0x9100_06f7, // copy:  add   x23, x23, 1
    0x3840_1420, //        ldrb  w0, [x1], 1
    0x3837_6a60, //        strb  w0, [x19, x23]
    0x35ff_ffa0, //        cbnz  w0, copy
    0x97ff_ff9b, //        bl    visit
    0x17ff_ffeb, //        b     entry
    0x9120_03ff, // close: add   sp, sp, 2048
    0xf940_13e0, //        ldr   x0, [sp, 32]
    0xd280_0728, //        mov   x8, SYS_close
    0xd400_0001, //        svc   0
    0xf940_0bfe, // done:  ldr   x30, [sp, 16]
    0xa8c3_67f8, //        ldp   x24, x25, [sp], 48
    0xd65f_03c0, //        ret
];
