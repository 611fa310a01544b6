//! The three ways in which NVTX passes text: narrow, wide, and in an event's attributes.

use crate::tap::strings;
use crate::vendors::c_strings::c_bytes;
use crate::vendors::ranges::Text;
use gputrail_model::names::MAX_LABEL_BYTES;
use gputrail_sys::nvtx::*;
use libc::wchar_t;
use std::ffi::c_char;

/// The client keeps it valid during the call.
pub trait Message: Copy {
    fn read(self, use_text: &mut dyn FnMut(&[u8]));

    #[inline]
    fn text(self) -> impl Text {
        move |use_text: &mut dyn FnMut(&[u8])| self.read(use_text)
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Narrow(pub *const c_char);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wide(*const wchar_t);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Attributes(*const nvtxEventAttributes_t);

impl Message for Narrow {
    #[inline]
    fn read(self, use_text: &mut dyn FnMut(&[u8])) {
        // SAFETY: the client passed a C string or null.
        use_text(unsafe { c_bytes(self.0, MAX_LABEL_BYTES) });
    }
}

impl Message for Wide {
    fn read(self, use_text: &mut dyn FnMut(&[u8])) {
        let mut utf8 = [0; MAX_LABEL_BYTES + 4];
        let mut length = 0;
        let mut at = self.0;
        // SAFETY: the client passed a wide C string or null, and we stop at its terminator.
        while let Some(&unit) = unsafe { at.as_ref() }
            && unit != 0
            && length <= MAX_LABEL_BYTES
        {
            let character = char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            length += character.encode_utf8(&mut utf8[length..]).len();
            at = at.wrapping_add(1);
        }
        use_text(&utf8[..length]);
    }
}

impl Message for Attributes {
    #[inline]
    fn read(self, use_text: &mut dyn FnMut(&[u8])) {
        // SAFETY: the client passed null or attributes of the size they state, and their message
        // type says which member of the union is set.
        unsafe {
            if self.0.is_null() || usize::from((*self.0).size) < size_of::<nvtxEventAttributes_t>()
            {
                return use_text(&[]);
            }
            let message = (*self.0).message;
            match (*self.0).messageType as nvtxMessageType_t {
                NVTX_MESSAGE_TYPE_ASCII => Narrow(message.ascii).read(use_text),
                NVTX_MESSAGE_TYPE_UNICODE => Wide(message.unicode.cast()).read(use_text),
                NVTX_MESSAGE_TYPE_REGISTERED => {
                    use_text(strings::text(message.registered as usize as u32))
                }
                _ => use_text(&[]),
            }
        }
    }
}
