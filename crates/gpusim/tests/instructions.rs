//! Single instructions, at the corners that compiled programs seldom reach.

mod common;

/// Each row is code that leaves a value in `%r1`, and that value.
fn check(rows: &[(&str, u32)]) {
    for &(code, due) in rows {
        let results = common::run(&[common::unit("", &format!("{code}; cvt.u64.u32 %x0, %r1;"))], 1, 1);
        assert_eq!(results.unwrap()[0], u64::from(due), "{code}");
    }
}

#[test]
fn integer_arithmetic() {
    check(&[
        ("mul.hi.s32 %r1, -2, 0x40000000", u32::MAX),
        ("mul.hi.u64 %x1, -1, -1; cvt.u32.u64 %r1, %x1", 0xFFFF_FFFE),
        ("mul.wide.s16 %r1, -3, 20000", -60000i32 as u32),
        ("mul24.hi.u32 %r1, 0x1800000, 0x100", 0x8000),
        ("add.sat.s32 %r1, 0x7fffffff, 5", 0x7FFF_FFFF),
        ("div.s32 %r1, -7, 2", -3i32 as u32),
        ("rem.s32 %r1, -7, 2", u32::MAX),
        ("add.u32 %r2, -1, 2; div.u32 %r1, 10, %r2", 10),
        ("min.s32 %r1, -1, 1; min.u32 %r1, %r1, 9", 9),
        ("add.cc.u32 %r2, -1, 1; addc.u32 %r1, 5, 0", 6),
        ("sub.cc.u32 %r2, 0, 1; subc.u32 %r1, 5, 1", 3),
        ("mad.lo.cc.u32 %r2, -1, -1, -1; madc.hi.u32 %r1, -1, -1, 0", u32::MAX),
        ("sad.s32 %r1, -3, 4, 10", 17),
    ]);
}

#[test]
fn bits() {
    check(&[
        ("shl.b32 %r1, 1, 40", 0),
        ("shr.s32 %r1, 0x80000000, 99", u32::MAX),
        ("shf.l.wrap.b32 %r1, 0x80000000, 1, 33", 3),
        ("shf.r.clamp.b32 %r1, 5, 9, 99", 9),
        ("clz.b32 %r1, 0x100", 23),
        ("brev.b32 %r1, 6", 0x6000_0000),
        ("bfind.s32 %r1, -5", 2),
        ("bfind.u32 %r1, 0", u32::MAX),
        ("bfe.s32 %r1, 0x0F00, 8, 4", u32::MAX),
        ("bfe.u32 %r1, 0xF0000000, 30, 8", 3),
        ("bfi.b32 %r1, 0xAB, 0xFFFFFFFF, 4, 4", 0xFFFF_FFBF),
        ("prmt.b32 %r1, 0x33221180, 0x77665544, 0x8705", 0xFF77_8055),
        ("lop3.b32 %r1, 0xF0, 0xCC, 0xAA, 0x1A", 0x1A),
        ("mov.b64 %x1, {1, 2}; mov.b64 {_, %r1}, %x1", 2),
    ]);
}

#[test]
fn floats() {
    check(&[
        ("add.rp.f32 %r1, 0f3F800000, 0f00000001", 0x3F80_0001),
        ("sub.rz.f32 %r1, 0f3F800000, 0f00000001", 0x3F7F_FFFF),
        ("div.rz.f32 %r1, 1.0, 3.0", 0x3EAA_AAAA),
        ("div.rn.f32 %r1, 1.0, 3.0", 0x3EAA_AAAB),
        ("sqrt.rm.f64 %x1, 2.0; cvt.u32.u64 %r1, %x1", 0x667F_3BCC),
        ("mul.rz.f64 %x1, 1e300, 1e300; mov.b64 {_, %r1}, %x1", 0x7FEF_FFFF),
        ("add.ftz.f32 %r1, 0f00000001, 0f00000001", 0),
        ("add.sat.f32 %r1, 1.0, 1.0", 0x3F80_0000),
        ("min.f32 %r1, 0f7FC00000, 2.0", 0x4000_0000),
        ("min.f32 %r1, 0f00000000, 0f80000000", 0x8000_0000),
        ("copysign.f32 %r1, -1.0, 2.0", 0xC000_0000),
        ("cvt.rn.f16.f32 %h1, 1.5; fma.rn.f16 %h1, %h1, %h1, %h1; cvt.f32.f16 %r1, %h1", 3.75f32.to_bits()),
    ]);
}

#[test]
fn conversions() {
    check(&[
        ("cvt.s32.s8 %r1, 0x180", -128i32 as u32),
        ("cvt.sat.u8.s32 %r1, 300", 255),
        ("cvt.rni.s32.f32 %r1, 2.5", 2),
        ("cvt.rzi.u32.f64 %r1, -4.0", 0),
        ("cvt.rzi.s32.f32 %r1, 1e20", 0x7FFF_FFFF),
        ("cvt.rzi.s32.f32 %r1, 0f7FC00000", 0),
        ("cvt.rmi.f32.f32 %r1, -0.5", 0xBF80_0000),
        ("cvt.rz.f32.u64 %r1, -1", 0x5F7F_FFFF),
        ("cvt.rn.f32.u64 %r1, 0x8000008000000001", 0x5F00_0001),
    ]);
}

#[test]
fn comparisons() {
    check(&[
        ("setp.ne.f32 %p1, 0f7FC00000, 1.0; selp.u32 %r1, 1, 0, %p1", 0),
        ("setp.neu.f32 %p1, 0f7FC00000, 1.0; selp.u32 %r1, 1, 0, %p1", 1),
        ("mov.pred %p0, 0; setp.lt.and.s32 %p1|%p2, 5, -1, !%p0; selp.u32 %r1, 1, 0, %p2", 1),
        ("set.lo.u32.u32 %r1, 5, -1", u32::MAX),
        ("slct.u32.s32 %r1, 1, 2, -1", 2),
        ("testp.subnormal.f32 %p1, 0f00000001; selp.u32 %r1, 1, 0, %p1", 1),
    ]);
}

#[test]
fn memory() {
    check(&[
        (".local .align 8 .b8 a[8]; st.local.v2.u32 [a], {1, 0xFF00}; ld.local.s8 %r1, [a+5]", u32::MAX),
        (
            ".shared .u32 a; st.shared.u32 [a], 3; cvta.shared.u64 %x1, a; atom.inc.u32 %r1, [%x1], 3; ld.u32 %r1, [a]",
            0,
        ),
        ("st.u32 [%out], 4; atom.cas.b32 %r2, [%out], 4, 9; atom.cas.b32 %r1, [%out], 4, 1", 9),
        ("st.f32 [%out], 1.0; red.global.add.f32 [%out], 1.0; ld.u32 %r1, [%out]", 0x4000_0000),
        ("alloca.u64 %x1, 100, 16; st.local.u32 [%x1+96], 8; ld.local.u32 %r1, [%x1+96]", 8),
    ]);
}
