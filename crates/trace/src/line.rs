//! Formats one event. A general JSON writer would cost several times what the traced region does.
//!
//! `outboard-profile` takes lines apart again, and knows each key that follows a head.

use serde_json::Value;

/// An event's constant start, up to and into its `args`, which hold at least one value.
pub fn head(category: &str, name: &str, arguments: &Value) -> Box<[u8]> {
    let arguments = arguments.to_string();
    let open = arguments.strip_suffix('}').expect("an object");
    format!(",\n{{\"cat\":\"{category}\",\"name\":{},\"args\":{open}", Value::from(name)).into_bytes().into()
}

/// The track that an event lies on, up to its time.
pub fn place(thread: u64) -> Box<[u8]> {
    format!("}},\"pid\":{},\"tid\":{thread},\"ts\":", std::process::id()).into_bytes().into()
}

/// `kind` is `thread_name` or `process_name`.
pub fn name_track(text: &mut Vec<u8>, kind: &str, thread: u64, name: &str) {
    let mut line = Line::new(text, &head("track", kind, &serde_json::json!({ "name": name })));
    line.text(&place(thread)).microseconds(0).text(b",\"ph\":\"M\"}");
}

pub struct Line<'a>(&'a mut Vec<u8>);

impl<'a> Line<'a> {
    #[inline]
    pub fn new(text: &'a mut Vec<u8>, head: &[u8]) -> Self {
        text.extend_from_slice(head);
        Self(text)
    }

    #[inline]
    fn text(&mut self, text: &[u8]) -> &mut Self {
        self.0.extend_from_slice(text);
        self
    }

    #[inline]
    fn digits(&mut self, value: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(value).as_bytes())
    }

    #[inline]
    fn microseconds(&mut self, nanoseconds: u64) -> &mut Self {
        let digit = |unit| b'0' + (nanoseconds % 1000 / unit % 10) as u8;
        self.digits(nanoseconds / 1000).text(&[b'.', digit(100), digit(10), digit(1)])
    }

    #[inline(always)]
    fn key(&mut self, key: &str) -> &mut Self {
        self.text(b",\"").text(key.as_bytes()).text(b"\":")
    }

    #[inline(always)]
    pub fn number(&mut self, key: &str, value: u64) -> &mut Self {
        self.key(key).digits(value)
    }

    pub fn time(&mut self, key: &str, nanoseconds: u64) -> &mut Self {
        self.key(key).microseconds(nanoseconds)
    }

    pub fn flag(&mut self, key: &str) -> &mut Self {
        self.key(key).text(b"true")
    }

    pub fn numbers(&mut self, key: &str, values: &[u64]) -> &mut Self {
        serde_json::to_writer(&mut *self.key(key).0, values).expect("it writes to memory");
        self
    }

    #[inline]
    pub fn span(&mut self, place: &[u8], start: u64, length: u64) {
        self.text(place).microseconds(start).key("dur").microseconds(length).text(b",\"ph\":\"X\"}");
    }

    pub fn instant(&mut self, place: &[u8], time: u64) {
        self.text(place).microseconds(time).text(b",\"ph\":\"i\"}");
    }
}
