//! Splits PTX text into tokens.

use super::{Result, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name or an opcode, with any dots inside it.
    Word(&'a str),
    /// A word that starts with a dot, without the dot.
    Directive(&'a str),
    Number(&'a str),
    Text,
    Sign(char),
    End,
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

/// The length of the word or number at the start of `rest`.
fn word_length(rest: &[u8], with_dots: bool) -> usize {
    let is_decimal = rest[0].is_ascii_digit() && !rest.get(1).is_some_and(|byte| b"xXfFdD".contains(byte));
    let mut length = 1;
    loop {
        match rest[length..] {
            [b':', b':', ..] => length += 2,
            [b'e' | b'E', b'+' | b'-', ..] if is_decimal => length += 2,
            [byte, ..] if in_word(byte) || (with_dots && byte == b'.') => length += 1,
            _ => return length,
        }
    }
}

/// Each token with its line. The last is [`Token::End`].
pub fn tokenize(text: &str) -> Result<Vec<(Token<'_>, u32)>> {
    let mut tokens = Vec::new();
    let (mut rest, mut line) = (text, 1);
    while let Some(first) = rest.chars().next() {
        let error = |message: String| SyntaxError { line, message };
        let closed_by = |opening: usize, closing: &str| match rest[opening..].find(closing) {
            Some(at) => Ok(opening + at + closing.len()),
            None => Err(error(format!("the closing {closing} is missing"))),
        };
        let (length, token) = match first {
            '/' if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), None),
            '/' if rest.starts_with("/*") => (closed_by(2, "*/")?, None),
            '"' => (closed_by(1, "\"")?, Some(Token::Text)),
            '.' => {
                let length = word_length(rest.as_bytes(), false);
                (length, Some(Token::Directive(&rest[1..length])))
            }
            _ if !first.is_ascii() => return Err(error(format!("unexpected character {first:?}"))),
            _ if in_word(first as u8) => {
                let word = &rest[..word_length(rest.as_bytes(), true)];
                (
                    word.len(),
                    Some(if first.is_ascii_digit() { Token::Number(word) } else { Token::Word(word) }),
                )
            }
            _ => (1, (!first.is_ascii_whitespace()).then_some(Token::Sign(first))),
        };
        tokens.extend(token.map(|token| (token, line)));
        line += rest[..length].bytes().filter(|&byte| byte == b'\n').count() as u32;
        rest = &rest[length..];
    }
    tokens.push((Token::End, line));
    Ok(tokens)
}
