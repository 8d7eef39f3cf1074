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

use super::{Arguments, Arity::Is, Function, json, string, yaml};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

pub const FUNCTIONS: &[Function] = &[
    ("kindOf", Is(1), |args| string(kind(&args.values[0]))),
    ("kindIs", Is(2), |args| {
        Ok(Value::Bool(kind(&args.values[1]) == args.text(0)?))
    }),
    ("b64enc", Is(1), |args| string(BASE64.encode(args.text(0)?))),
    ("b64dec", Is(1), |args| {
        let bytes = BASE64
            .decode(args.text(0)?.replace(['\r', '\n'], ""))
            .map_err(|_| "the text is not base64")?;
        string(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8 text")?)
    }),
    ("sha1sum", Is(1), |args| {
        string(hex::encode(digest(
            &SHA1_FOR_LEGACY_USE_ONLY,
            args.text(0)?.as_bytes(),
        )))
    }),
    ("sha256sum", Is(1), |args| {
        string(hex::encode(Sha256::digest(args.text(0)?)))
    }),
    ("sha512sum", Is(1), |args| {
        string(hex::encode(Sha512::digest(args.text(0)?)))
    }),
    ("toJson", Is(1), |args| {
        string(json::escape_html(&to_json(args, None)?))
    }),
    ("toRawJson", Is(1), |args| string(to_json(args, None)?)),
    ("toPrettyJson", Is(1), |args| {
        string(json::escape_html(&to_json(args, Some(0))?))
    }),
    ("fromJson", Is(1), |args| {
        let parsed = serde_json::from_str(args.text(0)?).unwrap_or_default();
        Ok(args.string_maps.read(&parsed))
    }),
    ("mustFromJson", Is(1), |args| {
        let parsed = serde_json::from_str(args.text(0)?).map_err(|error| error.to_string())?;
        Ok(args.string_maps.read(&parsed))
    }),
    ("toYaml", Is(1), |args| {
        string(yaml::write(&args.values[0])?)
    }),
    ("fromYaml", Is(1), |args| match parse_yaml(args)? {
        Json::Null => Ok(args.string_maps.read(&Json::Object(Map::new()))),
        parsed @ Json::Object(_) => Ok(args.string_maps.read(&parsed)),
        _ => Err("the text is not a map".into()),
    }),
    ("fromYamlArray", Is(1), |args| match parse_yaml(args)? {
        Json::Null => Ok(args.string_maps.read(&Json::Array(Vec::new()))),
        parsed @ Json::Array(_) => Ok(args.string_maps.read(&parsed)),
        _ => Err("the text is not a list".into()),
    }),
];

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::List(_) => "slice",
        other => other.type_name(),
    }
}

fn to_json(args: Arguments, margin: Option<usize>) -> Result<String, String> {
    let mut text = String::new();
    json::write(&args.values[0], margin, &mut text)?;
    Ok(text)
}

fn parse_yaml(args: Arguments) -> Result<Json, String> {
    tandem_manifest::yaml::parse("", args.text(0)?.as_bytes()).map_err(|problem| problem.message)
}
