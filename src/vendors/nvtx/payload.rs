//! NVTX's payload extension. Its ranges share their stacks with the plain ones: NCCL opens a range
//! with a plain push and closes it here. Of a payload only the event's name is read.

use super::handlers::{Handle, end_in, mark_in, pop_in, push_in, start_in};
use super::message::{Message, Narrow};
use crate::host::threads::contained;
use crate::sync::StringHandle;
use crate::tap::strings;
use crate::vendors::c_strings::c_bytes;
use crate::vendors::ranges::Domain;
use gputrail_model::names::MAX_LABEL_BYTES;
use gputrail_sys::nvtx_payload::*;
use std::ffi::{c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The events of schemas beyond this many have no name.
const MAX_SCHEMAS: usize = 1024;
/// NVTX leaves the ids from here on to the tool.
const FIRST_DYNAMIC_ID: u64 = 1 << 32;

/// How a payload holds its event's name.
#[derive(Clone, Copy)]
enum Form {
    Embedded { max_bytes: usize },
    Pointer,
    Registered,
}

struct Schema {
    domain: Domain,
    id: u64,
    name: Option<StringHandle>,
    /// With its offset in the payload.
    message: Option<(usize, Form)>,
}

/// Relaxed, both counts: each place publishes its own value.
struct Schemas {
    places: [OnceLock<Schema>; MAX_SCHEMAS],
    used: AtomicUsize,
    ids_given: AtomicU64,
}

static SCHEMAS: Schemas = Schemas {
    places: [const { OnceLock::new() }; _],
    used: AtomicUsize::new(0),
    ids_given: AtomicU64::new(0),
};

fn find_schema(domain: Domain, id: u64) -> Option<&'static Schema> {
    let used = SCHEMAS.places.iter().take(SCHEMAS.used.load(Relaxed));
    used.filter_map(OnceLock::get).find(|schema| schema.id == id && schema.domain == domain)
}

/// None for a layout whose offsets would have to be worked out, or for a kind of string that is rare.
fn message_of(entries: &[nvtxPayloadSchemaEntry_t]) -> Option<(usize, Form)> {
    let is_message = |entry: &nvtxPayloadSchemaEntry_t| {
        entry.flags & u64::from(NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE) != 0
    };
    let index = entries.iter().position(is_message)?;
    let entry = &entries[index];
    if index > 0 && entry.offset == 0 {
        return None;
    }
    let no_layout = NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE
        | NVTX_PAYLOAD_ENTRY_FLAG_DEEP_COPY
        | NVTX_PAYLOAD_ENTRY_FLAG_HIDE;
    let layout = u32::try_from(entry.flags).ok()? & !no_layout;
    let length = entry.arrayOrUnionDetail as usize;
    const POINTER: u32 = NVTX_PAYLOAD_ENTRY_FLAG_POINTER;
    const TERMINATED: u32 = NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED;
    let form = match u32::try_from(entry.type_).ok()? {
        NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE if layout == 0 => Form::Registered,
        NVTX_PAYLOAD_ENTRY_TYPE_CSTRING | NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF8 => match layout {
            0 if length > 0 => Form::Embedded { max_bytes: length },
            TERMINATED => Form::Embedded { max_bytes: MAX_LABEL_BYTES },
            0 | POINTER => Form::Pointer,
            both if both == POINTER | TERMINATED => Form::Pointer,
            _ => return None,
        },
        _ => return None,
    };
    Some((entry.offset as usize, form))
}

/// # Safety
/// The fields that `attributes` says are set must be valid.
unsafe fn describe(domain: Domain, attributes: &nvtxPayloadSchemaAttr_t) -> Schema {
    let has = |field: u32| attributes.fieldMask & u64::from(field) != 0;
    let has_entries = has(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES)
        && has(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES)
        && !attributes.entries.is_null();
    let has_id = has(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID) && attributes.schemaId != 0;
    let has_name = has(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME);
    // SAFETY: the caller vouches for the name.
    let name = has_name.then(|| unsafe { c_bytes(attributes.name, MAX_LABEL_BYTES) });
    let entries = has_entries.then(|| {
        // SAFETY: the caller vouches for the entries.
        unsafe { std::slice::from_raw_parts(attributes.entries, attributes.numEntries) }
    });
    Schema {
        domain,
        id: if has_id {
            attributes.schemaId
        } else {
            FIRST_DYNAMIC_ID + SCHEMAS.ids_given.fetch_add(1, Relaxed)
        },
        name: name.map(strings::register),
        message: entries.and_then(message_of),
    }
}

extern "C" fn register_schema(domain: Handle, attributes: *const nvtxPayloadSchemaAttr_t) -> u64 {
    let register = || {
        // SAFETY: the client passed null or valid attributes.
        let schema = unsafe { describe(Domain::from_handle(domain), attributes.as_ref()?) };
        let id = schema.id;
        if let Some(place) = SCHEMAS.places.get(SCHEMAS.used.fetch_add(1, Relaxed)) {
            let _ = place.set(schema);
        }
        Some(id)
    };
    contained(register).flatten().unwrap_or(0)
}

/// An event's payloads. The client keeps them valid during the call.
#[derive(Clone, Copy)]
struct Payloads {
    domain: Handle,
    first: *const nvtxPayloadData_t,
    count: usize,
}

/// False if the payload is too short to hold it.
fn read_message(
    data: &nvtxPayloadData_t,
    offset: usize,
    form: Form,
    use_text: &mut dyn FnMut(&[u8]),
) -> bool {
    let Some(left) = data.size.checked_sub(offset).filter(|_| !data.payload.is_null()) else {
        return false;
    };
    let place = data.payload.cast::<c_char>().wrapping_add(offset);
    // SAFETY: the reads stay within the payload's size, and its schema says what is there.
    unsafe {
        match form {
            Form::Embedded { max_bytes } => {
                let length = libc::strnlen(place, left.min(max_bytes).min(MAX_LABEL_BYTES));
                use_text(std::slice::from_raw_parts(place.cast(), length));
            }
            _ if left < size_of::<usize>() => return false,
            Form::Pointer => Narrow(place.cast::<*const c_char>().read_unaligned()).read(use_text),
            Form::Registered => {
                use_text(strings::text(place.cast::<usize>().read_unaligned() as u32))
            }
        }
    }
    true
}

impl Message for Payloads {
    /// The message in a payload, or else a schema's name.
    fn read(self, use_text: &mut dyn FnMut(&[u8])) {
        let count = if self.first.is_null() { 0 } else { self.count };
        let mut schema_name = None;
        for index in 0..count {
            // SAFETY: the client passed this many.
            let data = unsafe { &*self.first.add(index) };
            let Some(schema) = find_schema(Domain::from_handle(self.domain), data.schemaId) else {
                continue;
            };
            if schema
                .message
                .is_some_and(|(offset, form)| read_message(data, offset, form, use_text))
            {
                return;
            }
            schema_name = schema_name.or(schema.name);
        }
        use_text(schema_name.map_or(&[], strings::text));
    }
}

extern "C" fn mark(domain: Handle, first: *const nvtxPayloadData_t, count: usize) {
    mark_in(domain, Payloads { domain, first, count });
}

extern "C" fn push(domain: Handle, first: *const nvtxPayloadData_t, count: usize) -> c_int {
    push_in(domain, Payloads { domain, first, count })
}

extern "C" fn pop(domain: Handle, _: *const nvtxPayloadData_t, _count: usize) -> c_int {
    pop_in(domain)
}

extern "C" fn start(domain: Handle, first: *const nvtxPayloadData_t, count: usize) -> u64 {
    start_in(domain, Payloads { domain, first, count })
}

extern "C" fn end(domain: Handle, id: u64, _: *const nvtxPayloadData_t, _count: usize) {
    end_in(domain, id);
}

/// Points the slots of a client's payload module at our handlers. NVTX turns off the slots that we
/// leave alone, and so every other extension.
///
/// # Safety
/// `module` must be an NVTX client's.
pub unsafe fn install_extension(module: &nvtxExtModuleInfo_t) {
    if u32::from(module.moduleId) != NVTX_EXT_PAYLOAD_MODULEID || module.segmentsCount == 0 {
        return;
    }
    let handlers = [
        (NVTX3EXT_CBID_nvtxPayloadSchemaRegister, register_schema as *const ()),
        (NVTX3EXT_CBID_nvtxMarkPayload, mark as _),
        (NVTX3EXT_CBID_nvtxRangePushPayload, push as _),
        (NVTX3EXT_CBID_nvtxRangePopPayload, pop as _),
        (NVTX3EXT_CBID_nvtxRangeStartPayload, start as _),
        (NVTX3EXT_CBID_nvtxRangeEndPayload, end as _),
    ];
    // SAFETY: the caller vouches for the first segment, and each write is below its count of slots.
    unsafe {
        let segment = &*module.segments;
        for (slot, handler) in handlers {
            if (slot as usize) < segment.slotCount {
                segment.functionSlots.add(slot as usize).write(handler as isize);
            }
        }
    }
}
