#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tmpl_fuzz::trace(
    "cc -Ilib -iquote conf lib/input.c",
    "lib/input.c",
    bytes
));
