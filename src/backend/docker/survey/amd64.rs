//! The survey's code for amd64.

#[rustfmt::skip]
pub const CODE: &[&[u8]] = &[
    &[0x48, 0x81, 0xec, 0, 0x50, 2, 0],       // start: sub   rsp, ROOM
    &[0x48, 0x89, 0xe3],                      //        mov   rbx, rsp
    &[0x66, 0xc7, 0x43, 8, 0x2e, 0],          //        mov   word [rbx + PATH], '.'
    &[0x41, 0xbc, 1, 0, 0, 0],                //        mov   r12d, 1                   the path's length
    &[0xe8, 0x45, 0, 0, 0],                   //        call  visit
    &[0x31, 0xff],                            // quit:  xor   edi, edi
    &[0xb8, 0xe7, 0, 0, 0],                   // exit:  mov   eax, SYS_exit_group
    &[0x0f, 5],                               //        syscall
    &[0x50],                                  // fail:  push  rax
    &[0x48, 0x8d, 0x73, 8],                   //        lea   rsi, [rbx + PATH]
    &[0x4c, 0x89, 0xe0],                      //        mov   rax, r12
    &[0xe8, 8, 0, 0, 0],                      //        call  emit
    &[0x58],                                  //        pop   rax
    &[0xe8, 2, 0, 0, 0],                      //        call  emit
    &[0xeb, 0xe2],                            //        jmp   quit
    &[0x48, 0x89, 0x46, 0xf8],                // emit:  mov   [rsi - 8], rax
    &[0x31, 0xd2],                            //        xor   edx, edx
    &[0x48, 0x85, 0xc0],                      //        test  rax, rax
    &[0x48, 0x0f, 0x49, 0xd0],                //        cmovns rdx, rax
    &[0x48, 0x83, 0xc2, 8],                   //        add   rdx, 8
    &[0x48, 0x83, 0xee, 8],                   //        sub   rsi, 8
    &[0xbf, 1, 0, 0, 0],                      //        mov   edi, 1
    &[0xb8, 1, 0, 0, 0],                      //        mov   eax, SYS_write
    &[0x0f, 5],                               //        syscall
    &[0x48, 0x39, 0xd0],                      //        cmp   rax, rdx
    &[0x75, 0xbe],                            //        jne   exit
    &[0xc3],                                  // done:  ret
    &[0xbf, 0x9c, 0xff, 0xff, 0xff],          // visit: mov   edi, AT_FDCWD
    &[0x48, 0x8d, 0x73, 8],                   //        lea   rsi, [rbx + PATH]
    &[0xba, 0, 0x21, 0, 0],                   //        mov   edx, FRESH
    &[0x41, 0xba, 0xff, 0x17, 0, 0],          //        mov   r10d, FIELDS
    &[0x4c, 0x8d, 0x83, 8, 0x20, 0, 0],       //        lea   r8, [rbx + STAT]
    &[0xb8, 0x4c, 1, 0, 0],                   //        mov   eax, SYS_statx
    &[0x0f, 5],                               //        syscall
    &[0x83, 0xf8, 0xfe],                      //        cmp   eax, -ENOENT
    &[0x74, 0xd8],                            //        je    done
    &[0x85, 0xc0],                            //        test  eax, eax
    &[0x78, 0x99],                            //        js    fail
    &[0x41, 0x0f, 0xb6, 0x68, 0x1d],          //        movzx ebp, byte [r8 + 29]
    &[0xc1, 0xed, 4],                         //        shr   ebp, 4                    the type
    &[0x83, 0xfd, 4],                         //        cmp   ebp, DT_DIR
    &[0x75, 0x26],                            //        jne   check
    &[0x41, 0x83, 0xfc, 1],                   //        cmp   r12d, 1
    &[0x4d, 0x0f, 0x44, 0xb0, 0x88, 0, 0, 0], //        cmove r14, [r8 + 136]           the root's device
    &[0x4d, 0x0f, 0x44, 0xb8, 0x90, 0, 0, 0], //        cmove r15, [r8 + 144]           and its mount
    &[0x4d, 0x3b, 0xb0, 0x88, 0, 0, 0],       //        cmp   r14, [r8 + 136]
    &[0x75, 0xaa],                            //        jne   done
    &[0x4d, 0x3b, 0xb8, 0x90, 0, 0, 0],       //        cmp   r15, [r8 + 144]
    &[0x75, 0xa1],                            //        jne   done
    &[0x49, 0x8b, 0x40, 0x60],                // check: mov   rax, [r8 + 96]            ctime
    &[0x48, 0x3b, 4, 0x25, 0x78, 0, 0x40, 0], //        cmp   rax, [SINCE]
    &[0x0f, 0x8c, 0x88, 0, 0, 0],             //        jl    open
    &[0x4c, 0x89, 0xe0],                      //        mov   rax, r12
    &[0xe8, 0x61, 0xff, 0xff, 0xff],          //        call  emit
    &[0x4c, 0x89, 0xc6],                      //        mov   rsi, r8
    &[0xb8, 0x80, 0, 0, 0],                   //        mov   eax, 128
    &[0xe8, 0x54, 0xff, 0xff, 0xff],          //        call  emit
    &[0x48, 0x8d, 0x7b, 8],                   //        lea   rdi, [rbx + PATH]
    &[0x48, 0x8d, 0xb3, 8, 0x40, 1, 0],       //        lea   rsi, [rbx + VALUE]
    &[0xba, 0, 0, 1, 0],                      //        mov   edx, 65536
    &[0xb8, 0x59, 0, 0, 0],                   //        mov   eax, SYS_readlink
    &[0x0f, 5],                               //        syscall
    &[0xe8, 0x38, 0xff, 0xff, 0xff],          //        call  emit
    &[0x48, 0x8d, 0x7b, 8],                   //        lea   rdi, [rbx + PATH]
    &[0x48, 0x8d, 0xb3, 8, 0x30, 0, 0],       //        lea   rsi, [rbx + NAMES]
    &[0xba, 0, 0, 1, 0],                      //        mov   edx, 65536
    &[0xb8, 0xc3, 0, 0, 0],                   //        mov   eax, SYS_llistxattr
    &[0x0f, 5],                               //        syscall
    &[0x49, 0x89, 0xf5],                      //        mov   r13, rsi
    &[0x4c, 0x8d, 0x0c, 6],                   //        lea   r9, [rsi + rax]
    &[0xe8, 0x15, 0xff, 0xff, 0xff],          //        call  emit
    &[0x4d, 0x39, 0xcd],                      // value: cmp   r13, r9
    &[0x73, 0x2f],                            //        jae   open
    &[0x48, 0x8d, 0x7b, 8],                   //        lea   rdi, [rbx + PATH]
    &[0x4c, 0x89, 0xee],                      //        mov   rsi, r13
    &[0x48, 0x8d, 0x93, 8, 0x40, 1, 0],       //        lea   rdx, [rbx + VALUE]
    &[0x41, 0xba, 0, 0, 1, 0],                //        mov   r10d, 65536
    &[0xb8, 0xc0, 0, 0, 0],                   //        mov   eax, SYS_lgetxattr
    &[0x0f, 5],                               //        syscall
    &[0x48, 0x89, 0xd6],                      //        mov   rsi, rdx
    &[0xe8, 0xed, 0xfe, 0xff, 0xff],          //        call  emit
    &[0x49, 0xff, 0xc5],                      // skip:  inc   r13
    &[0x41, 0x80, 0x7d, 0xff, 0],             //        cmp   byte [r13 - 1], 0
    &[0x75, 0xf6],                            //        jne   skip
    &[0xeb, 0xcc],                            //        jmp   value
    &[0x83, 0xfd, 4],                         // open:  cmp   ebp, DT_DIR
    &[0x0f, 0x85, 0xfe, 0xfe, 0xff, 0xff],    //        jne   done
    &[0x48, 0x8d, 0x7b, 8],                   //        lea   rdi, [rbx + PATH]
    &[0x31, 0xf6],                            //        xor   esi, esi
    &[0xb8, 2, 0, 0, 0],                      //        mov   eax, SYS_open
    &[0x0f, 5],                               //        syscall
    &[0x85, 0xc0],                            //        test  eax, eax
    &[0x0f, 0x88, 0xae, 0xfe, 0xff, 0xff],    //        js    fail
    &[0x50],                                  //        push  rax
    &[0x41, 0x54],                            //        push  r12
    &[0x48, 0x81, 0xec, 0, 8, 0, 0],          //        sub   rsp, 2048
    &[0x8b, 0xbc, 0x24, 8, 8, 0, 0],          // list:  mov   edi, [rsp + 2056]
    &[0x4c, 0x8b, 0xa4, 0x24, 0, 8, 0, 0],    //        mov   r12, [rsp + 2048]
    &[0x48, 0x89, 0xe6],                      //        mov   rsi, rsp
    &[0xba, 0, 8, 0, 0],                      //        mov   edx, 2048
    &[0xb8, 0xd9, 0, 0, 0],                   //        mov   eax, SYS_getdents64
    &[0x0f, 5],                               //        syscall
    &[0x85, 0xc0],                            //        test  eax, eax
    &[0x0f, 0x88, 0x7e, 0xfe, 0xff, 0xff],    //        js    fail
    &[0x74, 0x53],                            //        jz    close
    &[0x49, 0x89, 0xe5],                      //        mov   r13, rsp
    &[0x48, 0x8d, 0x2c, 4],                   //        lea   rbp, [rsp + rax]
    &[0x49, 0x39, 0xed],                      // entry: cmp   r13, rbp
    &[0x73, 0xcc],                            //        jae   list
    &[0x49, 0x8d, 0x75, 0x13],                //        lea   rsi, [r13 + 19]           d_name
    &[0x41, 0x0f, 0xb7, 0x45, 0x10],          //        movzx eax, word [r13 + 16]
    &[0x49, 1, 0xc5],                         //        add   r13, rax
    &[0x8b, 6],                               //        mov   eax, [rsi]
    &[0x66, 0x83, 0xf8, 0x2e],                //        cmp   ax, '.'
    &[0x74, 0xe7],                            //        je    entry
    &[0x25, 0xff, 0xff, 0xff, 0],             //        and   eax, 0xffffff
    &[0x3d, 0x2e, 0x2e, 0, 0],                //        cmp   eax, 0x2e2e               ".."
    &[0x74, 0xdb],                            //        je    entry
    &[0x4c, 0x8b, 0xa4, 0x24, 0, 8, 0, 0],    //        mov   r12, [rsp + 2048]
    &[0xb0, 0x2f],                            //        mov   al, '/'
    &[0x42, 0x88, 0x44, 0x23, 8],             // copy:  mov   [rbx + r12 + PATH], al
    &[0x49, 0xff, 0xc4],                      //        inc   r12
    &[0x84, 0xc0],                            //        test  al, al
    &[0xac],                                  //        lodsb
    &[0x75, 0xf3],                            //        jnz   copy
    &[0x49, 0xff, 0xcc],                      //        dec   r12
    &[0x41, 0x55],                            //        push  r13
    &[0x55],                                  //        push  rbp
    &[0xe8, 0x6a, 0xfe, 0xff, 0xff],          //        call  visit
    &[0x5d],                                  //        pop   rbp
    &[0x41, 0x5d],                            //        pop   r13
    &[0xeb, 0xb4],                            //        jmp   entry
    &[0xb8, 3, 0, 0, 0],                      // close: mov   eax, SYS_close
    &[0x0f, 5],                               //        syscall
    &[0x48, 0x81, 0xc4, 0x10, 8, 0, 0],       //        add   rsp, 2064
    &[0xc3],                                  //        ret
];
