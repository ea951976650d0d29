//! Figures as people read them.

pub fn time(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let Some((size, unit)) = units.into_iter().find(|(size, _)| nanoseconds as f64 >= *size) else {
        return format!("{nanoseconds} ns");
    };
    let value = nanoseconds as f64 / size;
    format!("{value:.*} {unit}", [100.0, 10.0].iter().filter(|&&limit| value < limit).count())
}

pub fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

pub fn count(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
