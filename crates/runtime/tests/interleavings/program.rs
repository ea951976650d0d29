//! One thread of a program, with OpenMP's constructs as methods. Addresses are those of the machine's words.

use std::sync::Arc;

use outboard_runtime::{
    Construct, Context, Entry, EntryKind, HostModule, Item, Library, MapFlags as F, Pause, Policy, Region,
    Runtime, Settings, SourceText, Workspace,
};

use crate::machine::{Builder, Memory, WORD};

const KERNEL: usize = 1;
const STACK_BYTES: usize = 1 << 20;

pub struct Thread {
    pub runtime: Arc<Runtime>,
    pub memory: Arc<Memory>,
    pub workspace: Workspace,
}

pub fn map(address: u64, words: usize, flags: F) -> Item {
    Item { begin: address as usize, size: words * WORD, base: address as usize, flags, ..Item::default() }
}

/// Runs the program in every order of its threads' steps. It must leave nothing mapped or allocated.
pub fn in_every_order(program: fn(&mut Thread)) {
    loom::model(move || {
        spawn(move || {
            let memory = Arc::<Memory>::default();
            let backend = Box::new(Builder(Arc::clone(&memory)));
            let runtime = Arc::new(Runtime::new(Settings::default(), vec![backend], || Policy::Mandatory));
            let (name, source) = (c"kernel".into(), SourceText::default());
            let kernel = Entry { kind: EntryKind::Kernel, address: KERNEL, size: 0, name, source };
            runtime.register(Library::new(1, HostModule::default(), vec![b""], vec![kernel])).unwrap();
            let mut main = Thread { runtime, memory, workspace: Workspace::default() };
            main.update(&[]);
            program(&mut main);
            assert_eq!(main.context().mappings().len(), 0, "mappings are left");
            main.runtime.pause(Pause::Soft, None).unwrap();
            assert!(main.memory.extents.lock().unwrap().is_empty(), "device memory is left");
        })
        .join()
        .unwrap()
    });
}

fn spawn(work: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
    loom::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).unwrap()
}

impl Thread {
    /// Runs `own` on this thread while `other` runs on a new one.
    pub fn beside(&mut self, other: fn(&mut Self), own: impl FnOnce(&mut Self)) {
        let (runtime, memory) = (Arc::clone(&self.runtime), Arc::clone(&self.memory));
        let mut sibling = Self { runtime, memory, workspace: Workspace::default() };
        let thread = spawn(move || other(&mut sibling));
        own(self);
        thread.join().unwrap();
    }

    pub fn context(&self) -> &Context {
        self.runtime.place(0).unwrap().device().unwrap()
    }

    fn run(&mut self, items: &[Item], step: fn(Construct, &mut Workspace) -> outboard_runtime::Result<()>) {
        self.workspace.clauses.items = items.into();
        let context = self.runtime.place(0).unwrap().device().unwrap();
        // SAFETY: only the machine follows the addresses.
        let construct = unsafe { Construct::new(&self.runtime, context, SourceText::default()) };
        step(construct.unwrap(), &mut self.workspace).unwrap();
    }

    pub fn enter(&mut self, items: &[Item]) {
        self.run(items, |construct, workspace| construct.enter_data(workspace, drop));
    }

    pub fn exit(&mut self, items: &[Item]) {
        self.run(items, |construct, workspace| construct.exit_data(workspace));
    }

    pub fn update(&mut self, items: &[Item]) {
        self.run(items, |construct, workspace| construct.update(workspace));
    }

    /// A region with these maps, which runs the machine's kernel on the other arguments.
    pub fn target(&mut self, maps: &[Item], result: u64, source: u64, pointers: u64) {
        let arguments = [
            map(result, 0, F::ARGUMENT),
            map(source, 0, F::ARGUMENT),
            map(pointers, 0, F::ARGUMENT | F::LITERAL),
        ];
        let region = |construct: Construct, workspace: &mut Workspace| {
            construct.launch(&Region { token: KERNEL, ..Region::default() }, workspace)
        };
        self.run(&[maps, &arguments].concat(), region);
    }
}
