//! Edits rustc's IR for the host, line by line, into IR for a device.

use std::collections::HashMap;

const GLOBAL_SPACE: u32 = 1;
const SHARED_SPACE: u32 = 3;
/// How the library marks a variable in shared memory, which Rust cannot declare.
const SHARED_SECTION: &str = ", section \".shared\"";

pub struct Device {
    pub name: &'static str,
    /// The target's description, and definitions of what the library calls `glue.`.
    pub glue: &'static str,
    pub gpu: Option<Gpu>,
}

pub struct Gpu {
    /// Atomics reach the whole device. The host's would reach the whole machine, and be far slower.
    pub atomic_scope: &'static str,
    /// Whether LLVM makes every `atomicrmw` relaxed, so that its ordering takes fences.
    pub drops_orderings: bool,
    pub stack_space: Option<u32>,
}

/// What later lines refer to.
#[derive(Default)]
struct Module<'a> {
    /// The words of each attribute group, by a name such as `#3`.
    attributes: HashMap<&'a str, Vec<&'a str>>,
    /// The address space of each variable, on a GPU.
    spaces: HashMap<&'a str, u32>,
}

/// The `@name` or `@"name"` at the start of the text.
fn global_name(text: &str) -> &str {
    let length = match text.strip_prefix("@\"") {
        Some(quoted) => quoted.find('"').map(|end| end + 3),
        None => text[1..].find(|c: char| !c.is_alphanumeric() && !"._$".contains(c)).map(|end| end + 1),
    };
    &text[..length.unwrap_or(text.len())]
}

fn is_mangled(name: &str) -> bool {
    ["@_ZN", "@\"_ZN", "@_R"].iter().any(|prefix| name.starts_with(prefix))
}

impl Module<'_> {
    /// Rust's pointers are generic, so each use of a variable is cast to one.
    fn cast_uses(&self, text: &str) -> String {
        let (mut edited, mut rest) = (String::new(), text);
        while let Some(at) = rest.find('@') {
            let name = global_name(&rest[at..]);
            edited += &rest[..at];
            match self.spaces.get(name) {
                Some(space) => edited += &format!("addrspacecast (ptr addrspace({space}) {name} to ptr)"),
                None => edited += name,
            }
            rest = &rest[at + name.len()..];
        }
        edited + rest
    }

    fn variable(&self, line: &str) -> String {
        let name = global_name(line);
        let kind_at = [" constant ", " global "].iter().filter_map(|kind| line.find(kind)).min();
        let (before, definition) = line.split_at(kind_at.expect("a variable is one or the other"));
        let linkage = match () {
            () if before.contains(" private ") => "private unnamed_addr",
            () if is_mangled(name) => "internal",
            // The runtime looks these up and writes them.
            () => "weak protected",
        };
        let space = self.spaces.get(name).map(|space| format!(" addrspace({space})")).unwrap_or_default();
        format!("{name} = {linkage}{space}{}", self.cast_uses(&definition.replace(SHARED_SECTION, "")))
    }
}

impl Device {
    /// A function's type and name, and the few of its attributes that mean the same on any target.
    fn signature<'a>(&self, line: &'a str, module: &Module) -> (&'a str, String) {
        let (head, tail) = line.rsplit_once(" unnamed_addr ").expect("rustc marks each function so");
        let given = &module.attributes[tail.split(' ').next().unwrap_or_default()];
        let mut kept = vec!["nounwind"];
        kept.extend(["cold", "noreturn"].into_iter().filter(|word| given.contains(word)));
        if line.starts_with("define") {
            kept.push(if given.contains(&"noinline") { "noinline" } else { "alwaysinline" });
            kept.extend(self.gpu.as_ref().map(|_| "convergent"));
            // Code from `core` has landing pads, which go once LLVM sees that nothing unwinds.
            kept.extend(tail.contains("personality").then_some("personality ptr null"));
        }
        let head = head.split_once(' ').map_or(head, |(_, rest)| rest);
        (head.trim_start_matches("internal ").trim_start_matches("hidden "), kept.join(" "))
    }

    fn function(&self, line: &str, module: &Module) -> String {
        let name = global_name(&line[line.find('@').expect("a function has a name")..]);
        // Intrinsics declare themselves.
        if ["@llvm.", "@gpu.", "@glue.", "@rust_eh_"].iter().any(|prefix| name.starts_with(prefix)) {
            return String::new();
        }
        let (head, attributes) = self.signature(line, module);
        match (line.starts_with("define"), is_mangled(name)) {
            (true, true) => format!("define internal {head} {attributes} {{"),
            // A program may define its own `malloc`.
            (true, false) => format!("define weak_odr hidden {head} {attributes} {{"),
            // These parts of `core` are only reached by a panic.
            (false, true) => {
                format!("define internal {head} alwaysinline {{\n  call void @llvm.trap()\n  unreachable\n}}")
            }
            // The runtime binds these when it loads the image.
            (false, false) if name.starts_with("@__outboard_") => {
                format!("declare extern_weak {head} {attributes}")
            }
            (false, false) => format!("declare {head} {attributes}"),
        }
    }

    fn instruction(&self, line: &str, module: &Module) -> String {
        let mut line = module.cast_uses(&line.replace("@gpu.", "@llvm."));
        let is_call =
            ["  call ", " = call ", "  invoke ", " = invoke "].iter().any(|word| line.contains(word));
        if is_call && let Some((call, rest)) = line.rsplit_once(") #") {
            line = format!("{call}){}", rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        }
        let Some(gpu) = &self.gpu else { return line };
        let operation = line.split_once(" = ").map_or(line.trim_start(), |(_, operation)| operation);
        let is_atomic = ["atomicrmw ", "cmpxchg ", "fence ", "load atomic ", "store atomic "]
            .iter()
            .any(|start| operation.starts_with(start));
        if is_atomic {
            let operation_is_update = operation.starts_with("atomicrmw ");
            let orderings = [" monotonic", " acquire", " release", " acq_rel", " seq_cst"];
            let at =
                orderings.iter().filter_map(|word| line.find(word)).min().expect("an atomic has an ordering");
            line.insert_str(at, &format!(" syncscope(\"{}\")", gpu.atomic_scope));
            if gpu.drops_orderings && operation_is_update && !line.contains(" monotonic") {
                let fence = format!("  fence syncscope(\"{}\") acq_rel", gpu.atomic_scope);
                line = format!("{fence}\n{line}\n{fence}");
            }
        } else if is_call && line.contains("@llvm.lifetime.") && gpu.stack_space.is_some() {
            // It would have to name the variable in its own address space.
            line.clear();
        } else if is_call && let Some(end) = line.rfind(')').filter(|_| is_indirect(operation)) {
            line.insert_str(end + 1, " convergent");
        } else if let (Some(space), Some((name, what))) = (gpu.stack_space, line.split_once(" = alloca ")) {
            let own = name.replacen('%', "%stack.", 1);
            let cast = format!("addrspacecast ptr addrspace({space}) {} to ptr", own.trim_start());
            line = format!("{own} = alloca {what}, addrspace({space})\n{name} = {cast}");
        }
        line
    }

    pub fn retarget(&self, host_ir: &str) -> String {
        let mut module = Module::default();
        for line in host_ir.lines() {
            if let Some((name, words)) =
                line.strip_prefix("attributes ").and_then(|rest| rest.split_once(" = "))
            {
                module.attributes.insert(name, words.split(' ').collect());
            } else if line.starts_with('@') && self.gpu.is_some() {
                let space = if line.contains(SHARED_SECTION) { SHARED_SPACE } else { GLOBAL_SPACE };
                module.spaces.insert(global_name(line), space);
            }
        }
        let mut ir = String::from(self.glue);
        for line in host_ir.lines() {
            let edited = match line.split(' ').next().unwrap_or_default() {
                "target" if self.gpu.is_none() && line.contains("datalayout") => line.into(),
                ";" | "source_filename" | "target" | "attributes" | "!llvm.ident" | "!llvm.module.flags" => {
                    continue;
                }
                "define" | "declare" => self.function(line, &module),
                "" => self.instruction(line, &module),
                word if word.starts_with('@') => module.variable(line),
                _ => line.into(),
            };
            if !edited.is_empty() {
                ir.extend([&edited, "\n"]);
            }
        }
        ir
    }
}

/// Makes private all that a device's IR defines, except the functions with `part` in their names.
pub fn exporting_only(ir: &str, part: &str) -> String {
    let hide = |line: &str| {
        line.replace(" weak_odr hidden ", " internal ").replace(" weak protected ", " internal ")
    };
    ir.lines().map(|line| if line.contains(part) { line.into() } else { hide(line) } + "\n").collect()
}

/// Whether a call names its callee by a local value. Arguments come later than either kind of name.
fn is_indirect(call: &str) -> bool {
    call.find(['%', '@']).is_some_and(|at| call[at..].starts_with('%'))
}
