//! Fuzzes the text reader and the verifier.
#![no_main]

use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if farjit_fuzz::looks_like_bitcode(bytes) {
        return Corpus::Reject;
    }
    farjit_fuzz::decode_module(bytes.to_vec());
    Corpus::Keep
});
