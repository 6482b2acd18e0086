//! An opcode's modifiers, taken one by one so that none is silently ignored.

use crate::ptx::Type;

#[derive(Clone)]
pub struct Opcode<'a> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        Self {
            name: parts.next().unwrap_or(text),
            modifiers: parts.collect(),
        }
    }

    /// Takes the first modifier that `read` accepts.
    pub fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (at, value) = self
            .modifiers
            .iter()
            .enumerate()
            .find_map(|(at, modifier)| Some((at, read(modifier)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn ty(&mut self) -> Option<Type> {
        self.take(Type::parse)
    }

    pub fn is_spent(&self) -> bool {
        self.modifiers.is_empty()
    }
}
