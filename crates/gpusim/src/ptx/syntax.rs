//! The syntax tree. Names borrow from the text.

use super::Type;

/// One compilation unit.
#[derive(Debug, Default)]
pub struct Unit<'a> {
    pub text: &'a str,
    /// Major and minor.
    pub version: (u32, u32),
    /// Such as `sm_90`.
    pub target: &'a str,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
    /// Each alias with the function that it stands for.
    pub aliases: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Internal,
    External,
    Weak,
    Visible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Register,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Space {
    /// From a name such as `global`, without its dot.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "global" => Self::Global,
            "const" => Self::Constant,
            "shared" | "shared::cta" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Parameter,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub linkage: Linkage,
    pub space: Space,
    pub element: Type,
    /// A power of two.
    pub align: u64,
    /// In bytes; 0 for an array of unknown length.
    pub size: u64,
    /// The `4` of `%r<4>`, which declares `%r0` to `%r3`.
    pub family: Option<u32>,
    pub initial: Vec<Initial<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    Integer(u64),
    Single(u32),
    Double(u64),
}

/// One element of an initialiser.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Initial<'a> {
    Literal(Literal),
    Address {
        symbol: &'a str,
        offset: u64,
        generic: bool,
        /// Bits to drop, where a packed structure stores an address byte by byte.
        shift: u32,
    },
}

#[derive(Debug)]
pub struct Function<'a> {
    pub name: &'a str,
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    /// `None` for a declaration.
    pub body: Option<Vec<Statement<'a>>>,
}

#[derive(Debug)]
pub enum Statement<'a> {
    OpenScope,
    CloseScope,
    Declare(Variable<'a>),
    Label(&'a str),
    BranchTargets(&'a str, Vec<&'a str>),
    Instruction(Instruction<'a>),
}

#[derive(Debug, PartialEq)]
pub struct Instruction<'a> {
    pub line: u32,
    pub guard: Option<Operand<'a>>,
    /// With its modifiers, such as `ld.global.u32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, variable, function or label, with a wrapping offset.
    Name(&'a str, u64),
    /// `!%p`
    Not(&'a str),
    Literal(Literal),
    /// `[name+offset]` or `[offset]`
    Memory(Option<&'a str>, u64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
    /// `a|b`
    Pair(&'a str, &'a str),
}
