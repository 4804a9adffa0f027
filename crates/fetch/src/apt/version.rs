//! Debian's order of versions.

use std::cmp::Ordering;

pub fn compare(a: &str, b: &str) -> Ordering {
    parts(a).into_iter().zip(parts(b)).fold(Ordering::Equal, |order, (a, b)| order.then_with(|| part(a, b)))
}

/// Whether `version` meets a relation such as `>= 1.2`.
pub fn meets(version: &str, relation: &str) -> bool {
    let bound = relation.trim_start_matches(['<', '=', '>']);
    let order = compare(version, bound.trim());
    match &relation[..relation.len() - bound.len()] {
        "<<" => order.is_lt(),
        "<=" | "<" => order.is_le(),
        ">=" | ">" => order.is_ge(),
        ">>" => order.is_gt(),
        _ => order.is_eq(),
    }
}

/// Epoch, upstream version and revision.
fn parts(version: &str) -> [&str; 3] {
    let (epoch, rest) = version.split_once(':').unwrap_or(("", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision]
}

fn part(mut a: &str, mut b: &str) -> Ordering {
    while !a.is_empty() || !b.is_empty() {
        let order = weights(run(&mut a, false)).cmp(weights(run(&mut b, false)));
        let [x, y] = [run(&mut a, true), run(&mut b, true)].map(|digits| digits.trim_start_matches('0'));
        let order = order.then(x.len().cmp(&y.len())).then(x.cmp(y));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// Takes the leading digits, or the leading non-digits.
fn run<'a>(text: &mut &'a str, digits: bool) -> &'a str {
    let (run, rest) = text.split_at(text.find(|c: char| c.is_ascii_digit() != digits).unwrap_or(text.len()));
    *text = rest;
    run
}

/// A tilde sorts before the end, the end before letters, and letters before the rest.
fn weights(text: &str) -> impl Iterator<Item = i32> {
    let weight = |byte: u8| match byte {
        b'~' => -1,
        letter if letter.is_ascii_alphabetic() => i32::from(letter),
        other => i32::from(other) + 256,
    };
    text.bytes().map(weight).chain([0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_dpkg_orders_them() {
        let rising = [
            "1.0~~",
            "1.0~rc1",
            "1.0",
            "1.0-1~deb12u1",
            "1.0-1",
            "1.0-1+b1",
            "1.0-1+deb12u2",
            "1.0-1+deb12u10",
            "1.0a",
            "1.0+dfsg-1",
            "1.0.1",
            "1.9",
            "1.10",
            "1.99999999999999999999999",
            "1:0.1",
            "10:0",
        ];
        for (i, a) in rising.iter().enumerate() {
            for (j, b) in rising.iter().enumerate() {
                assert_eq!(compare(a, b), i.cmp(&j), "{a} and {b}");
            }
        }
        assert!(compare("0:1.01-0", "1.1").is_eq());
        assert!(meets("2", ">= 2") && meets("2", "<<3") && !meets("2", ">> 2") && !meets("2", "= 2.0"));
    }
}
