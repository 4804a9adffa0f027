#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tmpl_fuzz::trace("python3 lib/input.py", "lib/input.py", bytes));
