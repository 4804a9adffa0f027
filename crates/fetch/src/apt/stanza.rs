//! A paragraph of `Name: value` fields, the form of apt's indexes and sources.

#[derive(Clone, Debug)]
pub struct Stanza(String);

impl Stanza {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The value with its continuation lines, or "" if there is no such field.
    pub fn get(&self, name: &str) -> &str {
        let mut lines = self.0.split_inclusive('\n');
        let mut offset = 0;
        while let Some(line) = lines.next() {
            if line.split_once(':').is_some_and(|(field, _)| field.eq_ignore_ascii_case(name)) {
                let more: usize = lines.take_while(|line| line.starts_with([' ', '\t'])).map(str::len).sum();
                return self.0[offset + name.len() + 1..offset + line.len() + more].trim();
            }
            offset += line.len();
        }
        ""
    }

    pub fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).split_whitespace()
    }
}
