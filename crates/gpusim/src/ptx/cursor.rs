//! A position among tokens, and the smallest pieces of grammar.

use super::lexer::{Token, tokenize};
use super::{Literal, Result, SyntaxError};

pub struct Cursor<'a> {
    tokens: Vec<(Token<'a>, u32)>,
    position: usize,
}

fn parse_literal(text: &str) -> Option<Literal> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok().map(Literal::Integer)
    };
    match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        Some(("0f" | "0F", digits)) => u32::from_str_radix(digits, 16).ok().map(Literal::Single),
        Some(("0d" | "0D", digits)) => u64::from_str_radix(digits, 16).ok().map(Literal::Double),
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(f64::to_bits).map(Literal::Double),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        Ok(Self { tokens: tokenize(text)?, position: 0 })
    }

    pub fn peek(&self) -> Token<'a> {
        self.tokens[self.position].0
    }

    pub fn peek_second(&self) -> Token<'a> {
        self.tokens.get(self.position + 1).map_or(Token::End, |&(token, _)| token)
    }

    pub fn line(&self) -> u32 {
        self.tokens[self.position].1
    }

    pub fn advance(&mut self) {
        self.position = (self.position + 1).min(self.tokens.len() - 1);
    }

    pub fn error<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(SyntaxError { line: self.line(), message: message.into() })
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.peek() {
            Token::Word(text) | Token::Number(text) => format!("`{text}`"),
            Token::Directive(name) => format!("`.{name}`"),
            Token::Sign(sign) => format!("`{sign}`"),
            Token::Text => "a string".into(),
            Token::End => "the end of the text".into(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn accept(&mut self, sign: char) -> bool {
        let found = self.peek() == Token::Sign(sign);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, sign: char) -> Result<()> {
        if self.accept(sign) { Ok(()) } else { self.expected(&format!("`{sign}`")) }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.peek() else { return self.expected("a name") };
        self.advance();
        Ok(word)
    }

    pub fn literal(&mut self) -> Result<Literal> {
        let negative = self.accept('-');
        let Token::Number(text) = self.peek() else { return self.expected("a number") };
        let Some(literal) = parse_literal(text) else { return self.expected("a well-formed number") };
        self.advance();
        Ok(match literal {
            _ if !negative => literal,
            Literal::Integer(value) => Literal::Integer(value.wrapping_neg()),
            Literal::Single(bits) => Literal::Single(bits ^ 1 << 31),
            Literal::Double(bits) => Literal::Double(bits ^ 1 << 63),
        })
    }

    pub fn integer(&mut self) -> Result<u64> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => self.error("expected an integer"),
        }
    }

    pub fn count(&mut self) -> Result<u32> {
        self.integer()?.try_into().or_else(|_| self.error("the number is out of range"))
    }

    /// What follows a name in `name+8`, `name+-8` or `name-8`; otherwise 0.
    pub fn offset(&mut self) -> Result<u64> {
        if self.accept('+') || self.peek() == Token::Sign('-') { self.integer() } else { Ok(0) }
    }

    /// One or more items with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of such items, and then `closing`.
    pub fn list<T>(&mut self, closing: char, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = if self.peek() == Token::Sign(closing) { Vec::new() } else { self.separated(item)? };
        self.expect(closing)?;
        Ok(items)
    }

    pub fn skip_line(&mut self) {
        let line = self.line();
        while self.line() == line && self.peek() != Token::End {
            self.advance();
        }
    }

    pub fn skip_through(&mut self, sign: char) -> Result<()> {
        while self.peek() != Token::Sign(sign) && self.peek() != Token::End {
            self.advance();
        }
        self.expect(sign)
    }
}
