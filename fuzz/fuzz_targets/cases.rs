//! Reads any text as a case file, and explains each case.

#![no_main]

use cuferry::harness::parse_cases;
use cuferry::{Options, Profile};
use cuferry_fuzz::{case_bytes, check_explanation};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    match parse_cases(text) {
        Err(error) => assert!(!error.to_string().is_empty()),
        Ok(cases) => {
            for case in cases {
                match case.explain(&Profile::default(), Options::default()) {
                    Ok(explanation) => check_explanation(&explanation, case_bytes(&case)),
                    Err(error) => assert!(!error.to_string().is_empty()),
                }
            }
        }
    }
});
