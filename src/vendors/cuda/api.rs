//! Calls into CUPTI, and the words for their failures.

use crate::vendors::c_strings::c_text;
use gputrail_sys::cupti::*;

/// Calls a CUPTI function. One that this release lacks counts as not supported.
macro_rules! call {
    ($cupti:expr, $function:ident($($argument:expr),*)) => {
        match $cupti.$function {
            // SAFETY: the signature is CUPTI's, and each caller's pointers outlive the call.
            Ok(function) => unsafe { function($($argument),*) },
            Err(_) => CUPTI_ERROR_NOT_SUPPORTED,
        }
    };
}
pub(super) use call;

pub fn require(cupti: &Cupti, what: &str, status: CUptiResult) -> Result<(), String> {
    if status == CUPTI_SUCCESS {
        Ok(())
    } else {
        Err(format!("{what} failed: {}", describe(cupti, status)))
    }
}

pub fn describe(cupti: &Cupti, status: CUptiResult) -> String {
    let mut text = std::ptr::null();
    call!(cupti, cuptiGetResultString(status, &mut text));
    // SAFETY: it is still null, or a string that CUPTI keeps.
    format!("{} ({status})", unsafe { c_text(text) })
}

pub fn set_flag(cupti: &Cupti, attribute: CUpti_ActivityAttribute, is_on: bool) {
    let mut value = u8::from(is_on);
    let mut size = size_of_val(&value);
    call!(cupti, cuptiActivitySetAttribute(attribute, &mut size, (&raw mut value).cast()));
}

/// Says which function is missing, of those without which nothing can be traced.
pub fn check_essentials(cupti: &Cupti) -> Result<(), String> {
    let essentials = [
        ("cuptiSubscribe", cupti.cuptiSubscribe.is_ok()),
        ("cuptiActivityEnable", cupti.cuptiActivityEnable.is_ok()),
        ("cuptiActivityDisable", cupti.cuptiActivityDisable.is_ok()),
        ("cuptiActivityFlushAll", cupti.cuptiActivityFlushAll.is_ok()),
        ("cuptiActivityGetNextRecord", cupti.cuptiActivityGetNextRecord.is_ok()),
    ];
    match essentials.iter().find(|(_, is_present)| !is_present) {
        Some((name, _)) => Err(format!("libcupti has no {name}")),
        None => Ok(()),
    }
}
