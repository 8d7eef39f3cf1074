//! A generator's `values`: templates for further parameters of each of its elements.

use std::collections::BTreeMap;

use serde_json::json;

use super::{combine::merge_into, elements::GeneratorRun, error::Error};
use crate::{
    generator::{Generator, Kind},
    template::{Parameters, flat_parameters, flatten, string_map},
};

type Values = BTreeMap<String, String>;

impl GeneratorRun<'_> {
    /// Renders the values and adds them to an element's parameters, `own`. Values see the
    /// parameters but not each other, so none can grow by repeating another.
    pub fn add_values(
        &self,
        generator: &Generator,
        own: &mut Parameters,
        earlier: Option<&Parameters>,
    ) -> Result<(), Error> {
        if generator.values.is_empty() {
            return Ok(());
        }
        let values = self.render_values(generator, own, earlier.cloned().unwrap_or_default())?;
        let mut added = Parameters::from_iter([("values".into(), string_map(&values))]);
        if self.renderer.is_flat() {
            added = flat_parameters(&added);
        } else if matches!(generator.kind, Kind::Git(_)) {
            // As in Argo CD, they replace a file's own.
            own.remove("values");
        }
        self.renderer.charge_retained(&added)?;
        merge_into(own, added);
        Ok(())
    }

    fn render_values(
        &self,
        generator: &Generator,
        own: &Parameters,
        earlier: Parameters,
    ) -> Result<Values, Error> {
        let mut pending = generator.values.clone();
        let mut values = Values::new();
        let mut visible;
        if self.renderer.is_flat() {
            visible = own.clone();
            merge_into(&mut visible, earlier);
        } else {
            if !earlier.is_empty() {
                values = self.take_values_filled_by(&earlier, &mut pending);
            }
            visible = earlier;
            merge_into(&mut visible, own.clone());
        }
        let field = format!("{}.values", generator.field);
        let filled = self
            .renderer
            .start_element(&visible)
            .value(&field, &json!(pending))?;
        let filled: Values =
            serde_json::from_value(filled).map_err(|error| Error::Type(error).in_field(&field))?;
        values.extend(filled);
        Ok(values)
    }

    /// Takes out of `pending` the values that the earlier generators' parameters fill alone, as
    /// Argo CD tries that first. One that prints a template, as `{{"{{.name}}"}}` does, is still
    /// pending, unless a parameter could have written that template.
    fn take_values_filled_by(&self, earlier: &Parameters, pending: &mut Values) -> Values {
        let scope = self.renderer.start_element(earlier);
        let mut values = Values::new();
        for (key, template) in std::mem::take(pending) {
            let Some(text) = scope.text_if_complete(&template) else {
                pending.insert(key, template);
                continue;
            };
            let has_escape = template.contains("\"{{") || template.contains("`{{");
            if text.contains("{{") && has_escape && !has_template_syntax(earlier) {
                pending.insert(key, text);
            } else {
                values.insert(key, text);
            }
        }
        values
    }
}

fn has_template_syntax(parameters: &Parameters) -> bool {
    flatten(parameters)
        .iter()
        .any(|(key, text)| key.contains("{{") || text.contains("{{"))
}
