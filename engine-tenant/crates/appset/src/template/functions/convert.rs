//! Functions on types and encodings.

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use gotmpl::Value;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::{Map, Value as Json};
use sha2::{Digest, Sha256, Sha512};

use super::{Answer, Arguments, Arity::Is, Function, json, string, yaml};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

pub const FUNCTIONS: &[Function] = &[
    ("kindOf", Is(1), |a| string(kind(&a.0[0]))),
    ("kindIs", Is(2), |a| {
        Ok(Value::Bool(kind(&a.0[1]) == a.text(0)?))
    }),
    ("b64enc", Is(1), |a| string(BASE64.encode(a.text(0)?))),
    ("b64dec", Is(1), |a| {
        let bytes = BASE64
            .decode(a.text(0)?.replace(['\r', '\n'], ""))
            .map_err(|_| "the text is not base64")?;
        string(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8 text")?)
    }),
    ("sha1sum", Is(1), |a| {
        string(hex::encode(digest(
            &SHA1_FOR_LEGACY_USE_ONLY,
            a.text(0)?.as_bytes(),
        )))
    }),
    ("sha256sum", Is(1), |a| {
        string(hex::encode(Sha256::digest(a.text(0)?)))
    }),
    ("sha512sum", Is(1), |a| {
        string(hex::encode(Sha512::digest(a.text(0)?)))
    }),
    ("toJson", Is(1), |a| {
        string(json::escape_html(&to_json(a, None)?))
    }),
    ("toRawJson", Is(1), |a| string(to_json(a, None)?)),
    ("toPrettyJson", Is(1), |a| {
        string(json::escape_html(&to_json(a, Some(0))?))
    }),
    ("fromJson", Is(1), |a| {
        Ok(a.string_maps()
            .read(&serde_json::from_str(a.text(0)?).unwrap_or_default()))
    }),
    ("mustFromJson", Is(1), |a| {
        Ok(a.string_maps()
            .read(&serde_json::from_str(a.text(0)?).map_err(|error| error.to_string())?))
    }),
    ("toYaml", Is(1), |a| string(yaml::write(&a.0[0])?)),
    ("fromYaml", Is(1), |a| {
        from_yaml(a, Json::Object(Map::new()), "a map")
    }),
    ("fromYamlArray", Is(1), |a| {
        from_yaml(a, Json::Array(Vec::new()), "a list")
    }),
];

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::List(_) => "slice",
        other => other.type_name(),
    }
}

fn to_json(a: Arguments, margin: Option<usize>) -> Result<String, String> {
    let mut text = String::new();
    json::write(&a.0[0], margin, &mut text).map(|()| text)
}

fn from_yaml(a: Arguments, empty: Json, wanted: &str) -> Answer {
    match tandem_manifest::yaml::parse("", a.text(0)?.as_bytes())
        .map_err(|problem| problem.message)?
    {
        Json::Null => Ok(a.string_maps().read(&empty)),
        value if std::mem::discriminant(&value) == std::mem::discriminant(&empty) => {
            Ok(a.string_maps().read(&value))
        }
        _ => Err(format!("the text is not {wanted}")),
    }
}
