//! Drives a headless Chromium through `chromedriver`, which must be on the `PATH`.

use std::{env, fs, net::TcpListener, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_tests::sandbox::{command, eventually, scratch};
use tempfile::TempDir;

use crate::api::fixture::{Team, http, send};

/// WebDriver's name for the Enter key.
pub const ENTER: &str = "\u{e007}";
/// And for Escape.
pub const ESCAPE: &str = "\u{e00c}";
/// The window's width at the start.
const DESKTOP: u32 = 1280;
const PHONE: u32 = 390;
/// Returns what is wrong with a page's layout: a page wider than its window, or a sentence in a
/// column of a few letters.
const LAYOUT_FAULTS: &str = "
    const faults = document.documentElement.scrollWidth > innerWidth ? ['the page is wider than \
        its window'] : [];
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const range = document.createRange();
        range.selectNode(texts.currentNode);
        const isSqueezed = range.getClientRects().length > 2 && \
            range.getBoundingClientRect().width < 110;
        if (isSqueezed) faults.push(texts.currentNode.data);
    }
    return faults";

pub struct Browser {
    session: String,
    _driver: tokio::process::Child,
    _profile: TempDir,
}

async fn post(url: &str, body: Value) -> Result<Value> {
    let answer = send(http().post(url).json(&body)).await?;
    ensure!(
        answer.status == 200,
        "{url}: {:.300}",
        answer.json().text("/value/message")
    );
    Ok(answer.json().0["value"].take())
}

impl Browser {
    pub async fn start() -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let profile = scratch("browser");
        let mut driver = tokio::process::Command::from(command("chromedriver"));
        driver
            .arg(format!("--port={port}"))
            .env("TMPDIR", profile.path())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        let driver = driver
            .spawn()
            .context("install Chromium and chromedriver")?;
        let url = format!("http://127.0.0.1:{port}");
        eventually("chromedriver answers", async || {
            send(http().get(format!("{url}/status"))).await
        })
        .await;
        // On a pipe, the browser ends when its driver does. It can look up no name, and so reaches
        // only the engine.
        let mut flags = vec![
            "--headless",
            "--remote-debugging-pipe",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            "--disable-gpu",
            "--disable-dev-shm-usage",
        ];
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let opened = post(
            &format!("{url}/session"),
            json!({"capabilities": {"alwaysMatch": wanted}}),
        )
        .await?;
        let session = format!(
            "{url}/session/{}",
            opened["sessionId"].as_str().context("no session")?
        );
        let browser = Self {
            session,
            _driver: driver,
            _profile: profile,
        };
        browser.resize(DESKTOP).await?;
        Ok(browser)
    }

    async fn resize(&self, width: u32) -> Result<()> {
        let size = json!({
            "width": width,
            "height": if width == PHONE { 1300 } else { 880 },
            "deviceScaleFactor": 1,
            "mobile": false,
        });
        self.emulate("setDeviceMetricsOverride", size).await
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value> {
        post(&format!("{}{path}", self.session), body).await
    }

    async fn emulate(&self, what: &str, params: Value) -> Result<()> {
        self.call(
            "/goog/cdp/execute",
            json!({"cmd": format!("Emulation.{what}"), "params": params}),
        )
        .await
        .map(drop)
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.call("/url", json!({"url": url})).await.map(drop)
    }

    /// Signs in with a token.
    pub async fn sign_in(&self, team: &Team, token: &str) -> Result<()> {
        self.open(&team.engine.url("/")).await?;
        self.shows("#token:focus", "").await;
        self.press(&format!("{token}{ENTER}")).await?;
        self.shows("#connection", "Live").await;
        Ok(())
    }

    /// Opens a page of one of the team's Applications, such as `web/diff`.
    pub async fn visit(&self, team: &Team, page: &str) -> Result<()> {
        self.open(
            &team
                .engine
                .url(&format!("/applications/{}/{page}", team.home)),
        )
        .await
    }

    /// The text of each row of the table in an element, with single spaces.
    pub async fn rows(&self, selector: &str) -> Result<Vec<String>> {
        let script = "return [...document.querySelectorAll(arguments[0] + ' tbody tr')].map(row => \
         row.innerText)";
        let rows: Vec<String> = serde_json::from_value(self.run(script, json!([selector])).await?)?;
        Ok(rows
            .iter()
            .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect())
    }

    /// Checks the page's layout on a phone and on a desktop. With `TANDEM_SCREENSHOTS` set to a
    /// folder, it saves a screenshot of each there.
    pub async fn check_layout(&self, name: &str) -> Result<()> {
        for (device, width) in [("phone", PHONE), ("desktop", DESKTOP)] {
            self.resize(width).await?;
            self.screenshot(&format!("{name}-{device}")).await?;
            let faults = self.run(LAYOUT_FAULTS, json!([])).await?;
            ensure!(faults == json!([]), "{name} on a {device}: {faults}");
        }
        Ok(())
    }

    pub async fn run(&self, script: &str, arguments: Value) -> Result<Value> {
        self.call(
            "/execute/sync",
            json!({"script": script, "args": arguments}),
        )
        .await
    }

    /// Clicks an element once it is there. A live update may replace it between finding and
    /// clicking.
    pub async fn click(&self, selector: &str) {
        eventually(selector, async || {
            let found = self
                .call(
                    "/element",
                    json!({"using": "css selector", "value": selector}),
                )
                .await?;
            let id = found
                .as_object()
                .and_then(|found| found.values().next()?.as_str())
                .context("no element")?;
            self.call(&format!("/element/{id}/click"), json!({})).await
        })
        .await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.call("/actions", json!({"actions": [keyboard]}))
            .await
            .map(drop)
    }

    /// Waits until the first matching element shows a text.
    pub async fn shows(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), async || {
            let shown = self
                .run(
                    "return document.querySelector(arguments[0])?.innerText",
                    json!([selector]),
                )
                .await?;
            ensure!(
                shown.as_str().is_some_and(|shown| shown.contains(text)),
                "it shows {shown}"
            );
            Ok(())
        })
        .await;
    }

    /// A cookie's value, even if scripts may not read it.
    pub async fn cookie(&self, name: &str) -> Result<String> {
        Ok(send(http().get(format!("{}/cookie/{name}", self.session)))
            .await?
            .json()
            .text("/value/value")
            .into())
    }

    /// Scripts' errors, and whatever the content security policy has blocked, since the last call.
    pub async fn console_errors(&self) -> Result<Value> {
        self.call("/se/log", json!({"type": "browser"})).await
    }

    /// Switches to `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) -> Result<()> {
        self.emulate(
            "setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .await
    }

    /// Saves a screenshot in the folder that `TANDEM_SCREENSHOTS` names, if that is set.
    pub async fn screenshot(&self, name: &str) -> Result<()> {
        let Some(folder) = env::var_os("TANDEM_SCREENSHOTS") else {
            return Ok(());
        };
        let file = Path::new(&folder).join(format!("{name}.png"));
        let answer = send(http().get(format!("{}/screenshot", self.session))).await?;
        Ok(fs::write(
            file,
            BASE64_STANDARD.decode(answer.json().text("/value"))?,
        )?)
    }
}
