//! Runs one health script on one object, in a fresh Lua 5.1 state that has limits and no way to do
//! I/O.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use mlua::{
    HookTriggers, Lua, LuaOptions, LuaSerdeExt, StdLib, Value, VmState, serde::SerializeOptions,
};
use tandem_manifest::Object;
use tandem_sync::health::{Health, Status};

const MAX_TIME: Duration = Duration::from_secs(1);
const MAX_STEPS: u32 = 2_000_000;
const STEPS_PER_CHECK: u32 = 100;
const MAX_MEMORY: usize = 32 << 20;
const MAX_MESSAGE_CHARS: usize = 1000;

/// Builds the script's globals from a list of what is allowed. Its argument raises an error once a
/// limit is passed.
const GLOBALS: &str = r#"
local check_limits = ...
local function checked(...) check_limits() return ... end

-- No limit can interrupt a pattern match, so what goes into one is bounded.
for _, name in ipairs{"find", "match", "gmatch", "gsub"} do
  local search = string[name]
  string[name] = function(text, pattern, start, plain)
    local literal = name == "find" and plain
    if not literal and (#tostring(text) > 8192 or #tostring(pattern) > 512) then
      error("a pattern of up to 512 bytes can search a text of up to 8192; " ..
            "shorten it with string.sub", 2)
    end
    return checked(search(text, pattern, start, plain))
  end
end
string.dump, string.gfind = nil, nil

local libraries = {
  string = string, table = table, math = math,
  os = {time = os.time, date = os.date, difftime = os.difftime},
}
local globals = {
  require = function(name)
    return libraries[name] or error("there is no library called " .. tostring(name), 2)
  end,
  -- A script must not outlive a limit by catching its error.
  pcall = function(...) return checked(pcall(...)) end,
  print = function() end,
}
for name, library in pairs(libraries) do globals[name] = library end
for _, name in ipairs{"assert", "error", "getmetatable", "ipairs", "next", "pairs", "rawequal",
                      "rawget", "rawset", "select", "setmetatable", "tonumber", "tostring",
                      "type", "unpack"} do
  globals[name] = _G[name]
end
globals._G = globals
return globals
"#;

/// The health that the script returns. A script that fails gives Unknown, with `name` and the
/// reason.
pub(super) fn assess(name: &str, script: &str, object: &Object) -> Health {
    let mut health = run(script, object).unwrap_or_else(|error| {
        Status::Unknown.because(format!(
            "The health check {name} in argocd-cm failed: {}",
            reason(&error)
        ))
    });
    if let Some((end, _)) = health.message.char_indices().nth(MAX_MESSAGE_CHARS) {
        health.message.truncate(end);
    }
    health
}

fn run(script: &str, object: &Object) -> mlua::Result<Health> {
    let lua = Lua::new_with(
        StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::OS,
        LuaOptions::new(),
    )?;
    let started = Instant::now();
    let steps = Arc::new(AtomicU32::new(0));
    let check_limits = move |more: u32| {
        if steps.fetch_add(more, Ordering::Relaxed) > MAX_STEPS || started.elapsed() > MAX_TIME {
            return Err(mlua::Error::runtime(format!(
                "it ran for more than {MAX_STEPS} steps or {MAX_TIME:?}"
            )));
        }
        Ok(())
    };
    let on_request = check_limits.clone();
    let globals: mlua::Table = lua
        .load(GLOBALS)
        .call(lua.create_function(move |_, ()| on_request(0))?)?;
    let null_is_nil = SerializeOptions::new()
        .serialize_none_to_null(false)
        .serialize_unit_to_null(false);
    globals.set(
        "obj",
        lua.to_value_with(&object.0, null_is_nil.set_array_metatable(false))?,
    )?;
    lua.set_memory_limit(lua.used_memory() + MAX_MEMORY)?;
    lua.set_hook(
        HookTriggers::new().every_nth_instruction(STEPS_PER_CHECK),
        move |_, _| check_limits(STEPS_PER_CHECK).map(|()| VmState::Continue),
    )?;
    // Lua recognises compiled code by its first byte, and compiled code can corrupt memory. The
    // leading space rules that out.
    let chunk = lua.load(format!(" {}", script.trim_start_matches('\u{feff}')));
    parse_result(chunk.set_name("=line").set_environment(globals).call(())?)
}

fn parse_result(answer: Value) -> mlua::Result<Health> {
    let invalid = || {
        let wanted = "Healthy, Progressing, Suspended, Degraded, Missing or Unknown";
        mlua::Error::runtime(format!("it must return a table whose status is {wanted}"))
    };
    let Value::Table(answer) = answer else {
        return Err(invalid());
    };
    let text = |field| {
        answer
            .raw_get::<Option<mlua::LuaString>>(field)
            .map(|text| text.map(|text| text.to_string_lossy()))
    };
    let status = serde_json::from_value::<Status>(text("status")?.into()).map_err(|_| invalid())?;
    Ok(status.because(text("message")?.unwrap_or_default()))
}

fn reason(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => reason(cause),
        mlua::Error::MemoryError(_) => {
            format!("it needs more than {} MiB of memory", MAX_MEMORY >> 20)
        }
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => message
            .split("\nstack traceback:")
            .next()
            .unwrap_or_default()
            .into(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assess_widget(script: &str) -> Health {
        let status = json!({
            "gone": null,
            "conditions": [{"type": "Ready", "reason": "Issued"}],
            "count": 3,
        });
        assess(
            "example.com/Widget",
            script,
            &Object(json!({"status": status})),
        )
    }

    #[test]
    fn a_script_reads_the_object_and_has_the_usual_libraries() {
        let script = "\u{feff}local os = require('os')\r\n
            assert(obj.status.gone == nil and os.time() > 0 and not pcall(error))
            for _, c in ipairs(obj.status.conditions) do
              if c.reason:match('^Iss') then
                return {status = 'Suspended', message = c.type .. obj.status.count}
              end
            end";
        assert_eq!(assess_widget(script), Status::Suspended.because("Ready3"));
    }

    #[test]
    fn a_script_cannot_reach_files_processes_or_other_code() {
        for name in [
            "io",
            "dofile",
            "loadfile",
            "loadstring",
            "load",
            "getfenv",
            "package",
            "debug",
            "os.execute",
            "os.getenv",
        ] {
            assert_eq!(
                assess_widget(&format!(
                    "return {{status = 'Healthy', message = type({name})}}"
                ))
                .message,
                "nil",
                "{name}"
            );
        }
    }

    #[test]
    fn a_script_that_fails_or_passes_a_limit_gives_unknown_and_the_reason() {
        for (script, reason) in [
            ("\nreturn obj.spec.size", "line:2: attempt to index"),
            ("return {", "line:1:"),
            ("\u{1b}Lua", "unexpected symbol"),
            (
                "return {status = 'Fine'}",
                "must return a table whose status",
            ),
            ("local x = 1", "must return a table whose status"),
            ("require('io')", "no library called io"),
            ("while true do end", "ran for more than"),
            (
                "while true do pcall(function() while true do end end) end",
                "ran for more than",
            ),
            ("local s = 'x' while true do s = s .. s end", "32 MiB"),
            (
                "local function f() return 1 + f() end f()",
                "stack overflow",
            ),
            ("string.rep('a', 9000):find('.*b')", "8192"),
        ] {
            let health = assess_widget(script);
            assert!(
                health.status == Status::Unknown && health.message.contains(reason),
                "{script}: {health:?}"
            );
        }
    }

    #[test]
    fn a_long_message_is_cut() {
        let health = assess_widget("return {status = 'Healthy', message = string.rep('é', 5000)}");
        assert_eq!(health.message, "é".repeat(MAX_MESSAGE_CHARS));
    }
}
