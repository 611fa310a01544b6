//! An HTTP client for the servers that the tests start on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;

/// The body of the response. None unless the server takes the connection and answers with 200.
pub fn get(server: &str, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(server).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.to_owned())
}

/// The address that follows `words` in a server's log.
pub fn address_after(log: &str, words: &str) -> Option<String> {
    let rest = log.split_once(words)?.1;
    let end = rest.find(|letter: char| !letter.is_ascii_digit() && !".:".contains(letter))?;
    Some(rest[..end].to_owned())
}

/// The sum of the series in Prometheus text that begin so.
pub fn sum(metrics: &str, start: &str) -> f64 {
    let lines = metrics.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}
