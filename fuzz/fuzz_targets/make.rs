#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tmpl_fuzz::trace("make -C lib", "lib/Makefile", bytes));
