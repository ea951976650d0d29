//! The grammar of a function's body.

use super::cursor::Cursor;
use super::lexer::Token;
use super::parser::declaration;
use super::{Instruction, Linkage, Operand, Result, Statement};

/// The statements between a function's outer braces. Their scopes are balanced.
pub fn body<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Statement<'a>>> {
    cursor.expect('{')?;
    let (mut statements, mut depth) = (Vec::new(), 0);
    loop {
        match (cursor.peek(), cursor.peek_second()) {
            (Token::Sign('{'), _) => {
                cursor.advance();
                depth += 1;
                statements.push(Statement::OpenScope);
            }
            (Token::Sign('}'), _) => {
                cursor.advance();
                if depth == 0 {
                    return Ok(statements);
                }
                depth -= 1;
                statements.push(Statement::CloseScope);
            }
            (Token::Sign(';'), _) => cursor.advance(),
            (Token::Directive("loc"), _) => cursor.skip_line(),
            (Token::Directive("pragma"), _) => cursor.skip_through(';')?,
            (Token::Directive(_), _) => {
                statements
                    .extend(declaration(cursor, Linkage::Internal)?.into_iter().map(Statement::Declare));
            }
            (Token::Word(_), Token::Sign(':')) => statements.extend(labelled(cursor)?),
            _ => statements.push(Statement::Instruction(instruction(cursor)?)),
        }
    }
}

fn labelled<'a>(cursor: &mut Cursor<'a>) -> Result<Option<Statement<'a>>> {
    let label = cursor.word()?;
    cursor.expect(':')?;
    match cursor.peek() {
        // An indirect call is checked against the function that it reaches instead.
        Token::Directive("callprototype" | "calltargets") => cursor.skip_through(';').map(|()| None),
        Token::Directive("branchtargets") => {
            cursor.advance();
            Ok(Some(Statement::BranchTargets(label, cursor.list(';', Cursor::word)?)))
        }
        _ => Ok(Some(Statement::Label(label))),
    }
}

fn instruction<'a>(cursor: &mut Cursor<'a>) -> Result<Instruction<'a>> {
    let line = cursor.line();
    let guard = if cursor.accept('@') { Some(scalar(cursor)?) } else { None };
    let opcode = cursor.word()?;
    Ok(Instruction { line, guard, opcode, operands: cursor.list(';', operand)? })
}

fn operand<'a>(cursor: &mut Cursor<'a>) -> Result<Operand<'a>> {
    if cursor.accept('{') {
        cursor.list('}', scalar).map(Operand::Vector)
    } else if cursor.accept('(') {
        cursor.list(')', scalar).map(Operand::List)
    } else if cursor.accept('[') {
        let memory = match cursor.peek() {
            Token::Word(_) => Operand::Memory(Some(cursor.word()?), cursor.offset()?),
            _ => Operand::Memory(None, cursor.integer()?),
        };
        cursor.expect(']').map(|()| memory)
    } else {
        scalar(cursor)
    }
}

fn scalar<'a>(cursor: &mut Cursor<'a>) -> Result<Operand<'a>> {
    if cursor.accept('!') {
        return cursor.word().map(Operand::Not);
    }
    let Token::Word(name) = cursor.peek() else { return cursor.literal().map(Operand::Literal) };
    cursor.advance();
    Ok(if cursor.accept('|') {
        Operand::Pair(name, cursor.word()?)
    } else {
        Operand::Name(name, cursor.offset()?)
    })
}
