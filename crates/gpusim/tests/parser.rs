//! The PTX parser, and what follows it, on random input.

use outboard_gpusim::Module;
use outboard_gpusim::memory::{AddressSpace, Budget, Owner};
use outboard_gpusim::ptx::{self, Instruction, Literal, Operand, Statement};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

const SAMPLE: &str = r#".version 8.0 .target sm_90 , debug .address_size 64
    .file 1 "a.c"
    .extern .func ( .param .b32 count ) vprintf ( .param .b64 format , .param .b64 list ) ;
    .weak .shared .align 8 .u64 state ; .extern .shared .b8 dynamic [ ] ;
    .visible .global .align 8 .u64 table [ 3 ] = { 1 , generic ( table ) + 8 , helper } ;
    .global .u8 packed [ ] = { 0xFF ( table ) , 0xFF00 ( generic ( table ) ) } ;
    .func helper ( ) .noreturn { trap ; } .alias other , helper ;
    .visible .entry kernel ( .param .u64 .ptr .global .align 4 data ) .maxntid 128 , 1 , 1 {
      .reg .b64 %x < 4 > ; .reg .pred %p ; .local .align 8 .b8 depot [ 16 ] ;
      .loc 1 2 3
      top : ld.param.u64 %x0 , [ data + -8 ] ; mov.b64 { %x1 , _ } , %x0 ; /* a comment */
      setp.lt.f64 %p | _ , %x0 , 0d3FF0000000000000 ; @ ! %p bra top ;
      { .param .b64 a ; st.param.b64 [ a ] , state ; call.uni ( a ) , vprintf , ( a , a ) ; }
      shfl.sync.down.b32 %x1 , %x2 , 1 , 31 , -1 ; bar.sync 0 ; cvta.local.u64 %x1 , depot ; ret ;
    } .section .debug_loc { .b8 1 }"#;

fn link(text: &str) -> Result<Module, String> {
    let unit = ptx::parse(text).map_err(|error| {
        assert!((1..=text.split('\n').count() as u32).contains(&error.line), "{error}");
        error.to_string()
    })?;
    let linked = Module::link(&[unit], &AddressSpace::new().unwrap(), Owner(1), &Budget::new(1 << 20));
    linked.map_err(|error| error.to_string())
}

#[test]
fn the_sample_is_wholly_understood() {
    let module = link(SAMPLE).unwrap();
    assert_eq!(module.unsupported_instructions().next(), None);
    let kernel = &module.kernels()[0];
    assert_eq!((kernel.max_threads, kernel.static_shared_size, kernel.prints), (Some(128), 8, true));
    assert_eq!(module.variable("packed").unwrap().len, 2);
}

#[test]
fn an_error_gives_its_line() {
    let error = ptx::parse(".version 8.0\n/* two\nlines */ .global .u32 a[;").unwrap_err();
    assert_eq!(error.to_string(), "PTX line 3: expected a number, found `;`");
}

/// An operand's text, with what it should parse to.
fn operand() -> impl Strategy<Value = (String, Operand<'static>)> {
    let name = || select(&["%r1", "%tid.x", "$L__BB0_1", "_ZN1a$b", "e1"][..]);
    let literal = |text, literal| (text, Operand::Literal(literal));
    prop_oneof![
        any::<i64>().prop_map(move |n| literal(n.to_string(), Literal::Integer(n as u64))),
        any::<u64>().prop_map(move |n| literal(format!("{n:#x}U"), Literal::Integer(n))),
        any::<u32>().prop_map(move |bits| literal(format!("0f{bits:08X}"), Literal::Single(bits))),
        (-1e30..1e30f64).prop_map(move |x| literal(format!("{x:e}"), Literal::Double(x.to_bits()))),
        (name(), any::<i32>())
            .prop_map(|(n, at)| (format!("[{n}+{at}]"), Operand::Memory(Some(n), at as u64))),
        (name(), name()).prop_map(|(a, b)| (format!("{a}|{b}"), Operand::Pair(a, b))),
        name().prop_map(|n| (
            format!("{{{n},!{n}}}"),
            Operand::Vector(vec![Operand::Name(n, 0), Operand::Not(n)])
        )),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(500) })]

    #[test]
    fn printed_operands_parse_back(
        operands in prop::collection::vec(operand(), 0..5),
        gap in select(&["", " \t", "\n", "/* ; */", " // }\n"][..]),
    ) {
        let (texts, operands): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
        let text = format!(".version 8.0 .func f() {{ op.shared::cta {}{gap}; }}", texts.join(&format!("{gap},{gap}")));
        let unit = ptx::parse(&text).unwrap();
        let Some([Statement::Instruction(parsed)]) = unit.functions[0].body.as_deref() else { panic!("{unit:?}") };
        prop_assert_eq!(parsed, &Instruction { line: 1, guard: None, opcode: "op.shared::cta", operands });
    }

    #[test]
    fn damaged_text_links_or_is_refused_with_a_reason(
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), prop::option::weighted(0.3, ".{0,3}|[0-9]{9,19}")), 1..4),
    ) {
        let words: Vec<&str> = SAMPLE.split(' ').filter(|word| !word.is_empty()).collect();
        let mut damaged = words.clone();
        for (at, other, noise) in &edits {
            damaged[at.index(words.len())] = noise.as_deref().unwrap_or(words[other.index(words.len())]);
        }
        let reasons = link(&damaged.join(" ")).map_or_else(|reason| vec![reason], |m| m.unsupported_instructions().collect());
        prop_assert!(reasons.iter().all(|reason| reason.contains("PTX line") || reason.contains('`') || reason.contains("shared")));
    }
}
