//! The grammar outside function bodies: directives, variables and function heads.

use super::body::body;
use super::cursor::Cursor;
use super::lexer::Token;
use super::{Function, Initial, Linkage, Result, Space, Type, Unit, Variable};

/// Far beyond any device, and small enough that sums of sizes cannot overflow.
const LARGEST_VARIABLE: u64 = 1 << 40;

pub fn parse(text: &str) -> Result<Unit<'_>> {
    let cursor = &mut Cursor::new(text)?;
    let mut unit = Unit { text, version: version(cursor)?, ..Unit::default() };
    while cursor.peek() != Token::End {
        let linkage = linkage(cursor);
        let Token::Directive(directive) = cursor.peek() else { return cursor.expected("a directive") };
        match directive {
            "file" => cursor.skip_line(),
            "section" => cursor.skip_through('}')?,
            "pragma" => cursor.skip_through(';')?,
            "func" | "entry" => unit.functions.push(function(cursor, linkage)?),
            "target" => {
                cursor.advance();
                unit.target = cursor.separated(Cursor::word)?[0];
            }
            "address_size" => {
                cursor.advance();
                if cursor.integer()? != 64 {
                    return cursor.error("only 64-bit addresses are supported");
                }
            }
            "alias" => {
                cursor.advance();
                let [alias, function] = cursor.list(';', Cursor::word)?[..] else {
                    return cursor.error("an alias takes two names");
                };
                unit.aliases.push((alias, function));
            }
            _ => unit.variables.extend(declaration(cursor, linkage)?),
        }
    }
    Ok(unit)
}

fn version(cursor: &mut Cursor) -> Result<(u32, u32)> {
    let numbers = |text: &str| {
        let (major, minor) = text.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    if let (Token::Directive("version"), Token::Number(text)) = (cursor.peek(), cursor.peek_second())
        && let Some(version) = numbers(text)
    {
        cursor.advance();
        cursor.advance();
        return Ok(version);
    }
    cursor.expected("`.version` with a number such as 8.0")
}

fn linkage(cursor: &mut Cursor) -> Linkage {
    let linkage = match cursor.peek() {
        Token::Directive("visible") => Linkage::Visible,
        Token::Directive("weak" | "common") => Linkage::Weak,
        Token::Directive("extern") => Linkage::External,
        _ => return Linkage::Internal,
    };
    cursor.advance();
    linkage
}

/// Variables of one type, through the semicolon.
pub fn declaration<'a>(cursor: &mut Cursor<'a>, linkage: Linkage) -> Result<Vec<Variable<'a>>> {
    let nameless = variable_type(cursor, linkage)?;
    cursor.list(';', |cursor| named(cursor, nameless.clone()))
}

fn variable_type<'a>(cursor: &mut Cursor<'a>, linkage: Linkage) -> Result<Variable<'a>> {
    let space = if let Token::Directive(name) = cursor.peek() { Space::named(name) } else { None };
    let Some(space) = space else { return cursor.expected("a declaration") };
    cursor.advance();
    let (mut element, mut align, mut width) = (None, 1, 1);
    // After `.ptr`, a space and an alignment describe what a parameter points to.
    let mut of_pointee = false;
    while let Token::Directive(name) = cursor.peek() {
        cursor.advance();
        match name {
            "align" if of_pointee => _ = cursor.count()?,
            "align" => align = u64::from(cursor.count()?),
            "ptr" => of_pointee = true,
            "v2" => width = 2,
            "v4" => width = 4,
            _ if of_pointee && Space::named(name).is_some() => {}
            _ if element.is_none() && Type::named(name).is_some() => element = Type::named(name),
            _ => return cursor.error(format!("`.{name}` is not supported in a declaration")),
        }
    }
    let Some(element) = element else { return cursor.expected("a type") };
    if !align.is_power_of_two() {
        return cursor.error("an alignment must be a power of two");
    }
    let size = element.size() * width;
    let align = align.max(size);
    Ok(Variable { name: "", linkage, space, element, align, size, family: None, initial: Vec::new() })
}

fn named<'a>(cursor: &mut Cursor<'a>, mut variable: Variable<'a>) -> Result<Variable<'a>> {
    variable.name = cursor.word()?;
    if cursor.accept('<') {
        variable.family = Some(cursor.count()?);
        cursor.expect('>')?;
    }
    while cursor.accept('[') {
        let length = if cursor.peek() == Token::Sign(']') { 0 } else { cursor.integer()? };
        variable.size = variable.size.saturating_mul(length);
        cursor.expect(']')?;
    }
    if cursor.accept('=') {
        variable.initial = initializer(cursor)?;
    }
    let initial_size = variable.initial.len() as u64 * variable.element.size();
    if variable.size == 0 {
        variable.size = initial_size;
    }
    if initial_size > variable.size || variable.size > LARGEST_VARIABLE {
        return cursor.error(format!("`{}` or its initialiser is too large", variable.name));
    }
    Ok(variable)
}

/// The elements in order, however the braces nest.
fn initializer<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Initial<'a>>> {
    let (mut elements, mut depth) = (Vec::new(), 0);
    loop {
        while cursor.accept('{') {
            depth += 1;
        }
        if cursor.peek() != Token::Sign('}') {
            elements.push(initial_element(cursor)?);
        }
        while depth > 0 && cursor.accept('}') {
            depth -= 1;
        }
        if depth == 0 {
            return Ok(elements);
        }
        cursor.expect(',')?;
    }
}

fn initial_element<'a>(cursor: &mut Cursor<'a>) -> Result<Initial<'a>> {
    match (cursor.peek(), cursor.peek_second()) {
        (Token::Word(_), _) => initial_address(cursor, 0),
        (Token::Number(_), Token::Sign('(')) => {
            let shift = cursor.integer()?.trailing_zeros() % 64;
            cursor.advance();
            let byte = initial_address(cursor, shift)?;
            cursor.expect(')').map(|()| byte)
        }
        _ => cursor.literal().map(Initial::Literal),
    }
}

fn initial_address<'a>(cursor: &mut Cursor<'a>, shift: u32) -> Result<Initial<'a>> {
    let mut symbol = cursor.word()?;
    let generic = symbol == "generic" && cursor.accept('(');
    if generic {
        symbol = cursor.word()?;
        cursor.expect(')')?;
    }
    Ok(Initial::Address { symbol, offset: cursor.offset()?, generic, shift })
}

fn parameters<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Variable<'a>>> {
    if !cursor.accept('(') {
        return Ok(Vec::new());
    }
    cursor.list(')', |cursor| {
        let nameless = variable_type(cursor, Linkage::Internal)?;
        named(cursor, nameless)
    })
}

fn dimensions(cursor: &mut Cursor) -> Result<[u32; 3]> {
    let given = cursor.separated(Cursor::count)?;
    Ok(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1)))
}

fn function<'a>(cursor: &mut Cursor<'a>, linkage: Linkage) -> Result<Function<'a>> {
    let is_kernel = cursor.peek() == Token::Directive("entry");
    cursor.advance();
    let (results, name, parameters) = (parameters(cursor)?, cursor.word()?, parameters(cursor)?);
    let (mut max_threads, mut required_threads) = (None, None);
    while let Token::Directive(directive) = cursor.peek() {
        cursor.advance();
        match directive {
            "maxntid" => max_threads = Some(dimensions(cursor)?),
            "reqntid" => required_threads = Some(dimensions(cursor)?),
            "minnctapersm" | "maxnctapersm" | "maxnreg" | "maxclusterrank" => _ = cursor.count()?,
            "pragma" => cursor.skip_through(';')?,
            "noreturn" => {}
            _ => return cursor.error(format!("`.{directive}` is not supported on a function")),
        }
    }
    let body = if cursor.accept(';') { None } else { Some(body(cursor)?) };
    Ok(Function { name, linkage, is_kernel, results, parameters, max_threads, required_threads, body })
}
