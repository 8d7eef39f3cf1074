//! Typed access to the arguments of a template function.

use gotmpl::Value;

use super::{Fields, StringMaps, numbers, printing};

static NO_FIELDS: Fields = Fields::new();

/// A call's arguments, whose number has been checked.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub values: &'a [Value],
    pub string_maps: &'a StringMaps,
}

impl<'a> Arguments<'a> {
    /// The error for an argument that is not what is `wanted`.
    pub fn mistyped<T>(self, index: usize, wanted: &str) -> Result<T, String> {
        let given = if self.values[index] == Value::Nil {
            "missing"
        } else {
            self.values[index].type_name()
        };
        Err(format!(
            "argument {} is {given}, but must be {wanted}",
            index + 1
        ))
    }

    pub fn text(self, index: usize) -> Result<&'a str, String> {
        match self.values[index].as_str() {
            Some(text) => Ok(text),
            None => self.mistyped(index, "a string"),
        }
    }

    pub fn int(self, index: usize) -> Result<i64, String> {
        match self.values[index] {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.fract() == 0.0 => numbers::integer(&self.values[index]),
            _ => self.mistyped(index, "a whole number"),
        }
    }

    /// A whole number of 0 or more.
    pub fn count(self, index: usize) -> Result<usize, String> {
        self.int(index)?
            .try_into()
            .or_else(|_| self.mistyped(index, "0 or more"))
    }

    pub fn list(self, index: usize) -> Result<&'a [Value], String> {
        if let Value::List(items) = &self.values[index] {
            Ok(items)
        } else {
            self.mistyped(index, "a list")
        }
    }

    pub fn map(self, index: usize) -> Result<&'a Fields, String> {
        match &self.values[index] {
            Value::Map(fields) => Ok(fields),
            Value::Nil => Ok(&NO_FIELDS),
            _ => self.mistyped(index, "a map"),
        }
    }

    /// The arguments that are present, as text.
    pub fn printed(self) -> impl Iterator<Item = String> {
        self.values
            .iter()
            .filter(|value| **value != Value::Nil)
            .map(printing::show)
    }
}
