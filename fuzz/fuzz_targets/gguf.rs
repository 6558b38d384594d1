#![no_main]

// The magic and the version are given, so that the time goes into what follows them.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = gguf::check_header(bytes);
    let _ = gguf::check_header(&[b"GGUF\x03\0\0\0", bytes].concat());
});
