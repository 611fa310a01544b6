//! Numbers as the profiler's releases have written them.

/// From JSON text. Some releases write numbers as strings: `"7"`, `"stream 7"` or `"0x55d0"`.
pub fn whole(json: &str) -> Option<u64> {
    if let Ok(number) = json.parse() {
        return Some(number);
    }
    let text = json.trim_matches('"').rsplit(' ').next()?;
    if let Some(hex) = text.strip_prefix("0x") {
        return u64::from_str_radix(hex, 16).ok();
    }
    let real = || text.parse::<f64>().ok().filter(|real| real.is_finite() && *real >= 0.0);
    text.parse().ok().or_else(|| Some(real()? as u64))
}

/// From decimal microseconds, exactly: a time since 1970 does not fit a float to the nanosecond.
pub fn nanoseconds(json: &str) -> Option<u64> {
    plain_nanoseconds(json).or_else(|| nanoseconds_in_any_form(json))
}

/// For digits with up to three decimals, as the profiler writes them. This is most of a file's numbers.
fn plain_nanoseconds(json: &str) -> Option<u64> {
    let mut digits = 0u64;
    // What the digits so far must be multiplied by, once the point has come.
    let mut scale = None;
    for byte in json.bytes() {
        match (byte, scale) {
            (b'.', None) => scale = Some(1000),
            (b'0'..=b'9', None | Some(10..)) => {
                digits = digits.checked_mul(10)?.checked_add(u64::from(byte - b'0'))?;
                scale = scale.map(|scale| scale / 10);
            }
            _ => return None,
        }
    }
    digits.checked_mul(scale.unwrap_or(1000)).filter(|_| !json.is_empty())
}

fn nanoseconds_in_any_form(json: &str) -> Option<u64> {
    const MAX_DECIMALS: usize = 18;
    let text = json.trim_matches('"');
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (units, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let decimals = decimals.get(..decimals.len().min(MAX_DECIMALS))?;
    let mut digits: u128 = units.parse().ok()?;
    for digit in decimals.chars() {
        digits = digits.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())?;
    }
    let shift = exponent.parse::<i32>().ok()?.checked_add(3 - decimals.len() as i32)?;
    let scale = 10u128.checked_pow(shift.unsigned_abs())?;
    let exact = if shift >= 0 {
        digits.checked_mul(scale)?
    } else {
        digits.checked_add(scale / 2)? / scale
    };
    u64::try_from(exact).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact() {
        for (text, time) in [
            ("1683564902133354", 1_683_564_902_133_354_000),
            ("1365627862757.064", 1_365_627_862_757_064),
            ("12.5", 12_500),
            ("1.5e3", 1_500_000),
            ("2.0799999999", 2080),
            ("\"7\"", 7000),
            ("0", 0),
        ] {
            assert_eq!(nanoseconds(text), Some(time));
        }
        assert_eq!(["-1", "", "1e99", "x", "1.é"].map(nanoseconds), [None; 5]);
    }

    #[test]
    fn whole_numbers_come_in_several_spellings() {
        let spellings = ["7", "7.0", "\"7\"", "\"stream 7\"", "\"0x7\""];
        assert_eq!(spellings.map(whole), [Some(7); 5]);
        assert_eq!(["-1", "null", "\"inf\"", "[7]"].map(whole), [None; 4]);
    }
}
