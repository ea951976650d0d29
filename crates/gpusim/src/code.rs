//! Decoded instructions: what the decoder makes and the executor runs. No names are left in them.

use crate::ptx::Type;

pub const WARP_SIZE: usize = 32;

/// One register of every lane in a warp. Bits above the register's width hold junk, so each
/// instruction extends its inputs by its own type.
pub type Row = [u64; WARP_SIZE];

/// One bit for each lane.
pub type Mask = u32;

#[inline]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP_SIZE);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes of `mask` for which `test` holds.
#[inline]
pub fn lanes_where(mask: Mask, test: impl Fn(usize) -> bool) -> Mask {
    lanes(mask).fold(0, |found, lane| found | Mask::from(test(lane)) << lane)
}

// Generic addresses of what is not global memory. No host or device allocation can lie here.
pub const SHARED_WINDOW: u64 = 0x00F1 << 48;
pub const LOCAL_WINDOW: u64 = 0x00F2 << 48;
pub const CODE_WINDOW: u64 = 0x00F3 << 48;
pub const WINDOW_SIZE: u64 = 1 << 32;

/// A row of the running function's registers.
#[derive(Clone, Copy, Debug)]
pub struct Register(pub u32);

impl Register {
    /// Takes results that nobody wants.
    pub const SINK: Self = Self(0);
    pub const CARRY: Self = Self(1);
    pub const RESERVED: u32 = 2;

    #[inline]
    pub fn set(self, rows: &mut [Row], lane: usize, value: u64) {
        rows[self.0 as usize][lane] = value;
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Register(Register),
    Inverted(Register),
    Constant(u64),
}

impl Source {
    #[inline]
    pub fn get(self, rows: &[Row], lane: usize) -> u64 {
        match self {
            Self::Register(register) => rows[register.0 as usize][lane],
            Self::Inverted(register) => !rows[register.0 as usize][lane],
            Self::Constant(value) => value,
        }
    }
}

/// Parameters live in local memory, and constants in global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Generic,
    Global,
    Shared,
    Local,
}

impl Storage {
    /// What makes one of its addresses generic.
    pub fn window(self) -> u64 {
        match self {
            Self::Shared => SHARED_WINDOW,
            Self::Local => LOCAL_WINDOW,
            Self::Generic | Self::Global => 0,
        }
    }

    /// Where a generic address points.
    #[inline]
    pub fn of(address: u64) -> Self {
        match address & !(WINDOW_SIZE - 1) {
            SHARED_WINDOW => Self::Shared,
            LOCAL_WINDOW => Self::Local,
            _ => Self::Global,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub storage: Storage,
    pub base: Source,
    pub offset: u64,
    /// Whether to add the start of the running function's local memory.
    pub in_frame: bool,
}

/// A range of bytes within a frame, or within a kernel's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub offset: usize,
    pub size: usize,
}

impl Slot {
    pub fn range(self, base: usize) -> std::ops::Range<usize> {
        base + self.offset..base + self.offset + self.size
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes below, at and above a thread's own.
    LaneMask([bool; 3]),
    ActiveLanes,
    DynamicSharedSize,
    /// Nanoseconds, shifted right by this much.
    Clock(u32),
}

/// What the driver supplies to kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Print,
    Allocate,
    Free,
    FailAssertion,
}

#[derive(Clone, Copy, Debug)]
pub enum Callee {
    Function(usize),
    Pointer(Source),
    Service(Service),
}

pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// What one lane sees when the members of a warp-wide instruction have met.
pub struct Meeting<'a> {
    pub lane: usize,
    pub present: Mask,
    pub offered: &'a Row,
    pub controls: [u64; 2],
}

/// A shuffle, vote or other instruction for which lanes wait for each other.
pub struct Collective {
    pub members: Source,
    pub offer: Source,
    pub controls: [Source; 2],
    pub targets: [Register; 2],
    pub outcome: Box<dyn Fn(Meeting) -> [u64; 2] + Send + Sync>,
}

/// Gives the new value from the old one and two operands.
pub type Update = Box<dyn Fn(u64, [u64; 2]) -> u64 + Send + Sync>;
pub type Compute = Box<dyn Fn(&mut [Row], Mask) + Send + Sync>;

pub enum Op {
    /// Anything from registers to registers.
    Compute(Compute),
    ReadSpecial(Register, Special),
    /// The start of the frame's local memory, plus this.
    FrameAddress(Register, u64),
    Load {
        address: Address,
        ty: Type,
        targets: Vec<Register>,
    },
    Store {
        address: Address,
        size: u64,
        values: Vec<Source>,
    },
    Atomic {
        address: Address,
        size: u64,
        target: Register,
        operands: [Source; 2],
        update: Update,
    },
    GrowStack {
        target: Register,
        size: Source,
        align: u64,
    },
    Branch(usize),
    BranchTable {
        index: Source,
        targets: Vec<usize>,
    },
    Call(Call),
    Return,
    Exit,
    Trap,
    Barrier {
        number: Source,
        threads: Option<Source>,
    },
    Collective(Box<Collective>),
    Fence,
    /// Fails only if it is reached, so that dead code costs nothing.
    Unsupported(String),
}

pub struct Instruction {
    pub guard: Option<Source>,
    pub op: Op,
    pub line: u32,
}

/// An instruction that applies `function` to each active lane.
pub fn lanewise<const IN: usize, const OUT: usize>(
    targets: [Register; OUT],
    sources: [Source; IN],
    function: impl Fn([u64; IN]) -> [u64; OUT] + Send + Sync + 'static,
) -> Op {
    Op::Compute(Box::new(move |rows, mask| {
        for lane in lanes(mask) {
            let results = function(std::array::from_fn(|index| sources[index].get(rows, lane)));
            for (target, result) in targets.iter().zip(results) {
                target.set(rows, lane, result);
            }
        }
    }))
}

pub struct Function {
    pub name: String,
    pub unit: usize,
    /// The index of its first instruction in the module.
    pub entry: usize,
    pub registers: usize,
    pub frame_size: usize,
    pub frame_align: usize,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
}
