//! What a profile says beside its events. Any of it may come after them in the file.

use crate::numbers;
use serde_json::Value;

const HOUR_NS: u64 = 3600 * 1_000_000_000;
const MAX_DEVICES: usize = 1024;

#[derive(Debug, Default)]
pub struct Header {
    /// What the events' times count from, in nanoseconds since 1970. Older releases count from 1970.
    pub base_time: Option<u64>,
    pub rank: Option<u32>,
    pub host: Option<String>,
    /// Of the process that made the calls.
    pub pid: Option<u32>,
    pub process_name: Option<String>,
    pub devices: Vec<Device>,
    /// Whether the file stops before its end.
    pub is_cut_off: bool,
    /// Sentences about what could not be read.
    pub damage: Vec<String>,
    /// The earliest start of an event, apart from those at 0.
    pub(crate) earliest_start: Option<u64>,
}

impl Header {
    /// The vendors give a time of 0 to work that they could not time. In a profile whose other times
    /// are as small, 0 is a time like any other.
    pub fn is_untimed(&self, start: u64) -> bool {
        start == 0 && self.earliest_start.is_some_and(|earliest| earliest > HOUR_NS)
    }

    /// On ROCm, events name devices that are not listed. The listed ones are then of the same model.
    pub fn model(&self, device: u32) -> Option<&str> {
        let listed = self.devices.iter().find(|listed| listed.number("id") == Some(device.into()));
        listed.or(self.devices.first())?.model()
    }

    pub(crate) fn is_wanted(key: &str) -> bool {
        matches!(key, "baseTimeNanoseconds" | "distributedInfo" | "host_name" | "deviceProperties")
    }

    pub(crate) fn set(&mut self, key: &str, value: Value) {
        match (key, value) {
            ("baseTimeNanoseconds", time) => self.base_time = number(&time),
            ("distributedInfo", info) => {
                self.rank = number(&info["rank"]).and_then(|rank| rank.try_into().ok());
            }
            ("host_name", Value::String(host)) => self.host = Some(host),
            ("deviceProperties", Value::Array(devices)) => {
                self.devices = devices.into_iter().take(MAX_DEVICES).map(Device).collect();
            }
            _ => {}
        }
    }
}

/// An entry of `deviceProperties`.
#[derive(Debug, Default)]
pub struct Device(Value);

impl Device {
    pub fn model(&self) -> Option<&str> {
        self.0["name"].as_str().filter(|name| !name.is_empty())
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        number(&self.0[key])
    }
}

fn number(value: &Value) -> Option<u64> {
    numbers::whole(&value.to_string())
}
