//! Real JupyterLab in a real browser, with the annotations that docs/guides/sleeping.md gives for it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{secret, sleepy};
use crate::harness::{Browser, Service, Setup, Tidegate, documents, eventually, host};

const TOKEN: &str = "sesame";
const NOTEBOOK: &str = "jupyterapp.shell.currentWidget";

fn jupyter() -> Service {
    let command = json!([
        "jupyter-lab",
        "--ip=127.0.0.1",
        "--port=$(PORT)",
        "--allow-root",
        "--no-browser",
        "--ServerApp.allow_remote_access=True",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]);
    let mut app = sleepy("lab").container("command", command).container("workingDir", "../home");
    app = app.env("HOME", ".").env("JUPYTER_TOKEN", TOKEN);
    let (_, guide) = include_str!("../../../docs/guides/sleeping.md").split_once("### JupyterLab").unwrap();
    let yaml = guide.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    for (key, value) in serde_saphyr::from_str::<serde_json::Map<_, _>>(yaml).unwrap() {
        app = app.template_annotation(&key, value.as_str().unwrap());
    }
    app.template_annotation("tidegate.dev/idle-timeout", "3s")
}

fn notebook(cells: &[&str]) -> Value {
    let cell = |(index, source)| json!({"cell_type": "code", "id": format!("c{index}"), "metadata": {}, "source": source, "outputs": [], "execution_count": null});
    let metadata = json!({"kernelspec": {"name": "python3", "display_name": "Python 3"}});
    json!({"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": Vec::from_iter(cells.iter().enumerate().map(cell))})
}

/// Opens the notebook in a new browser, and runs one of its cells.
async fn run_cell(tidegate: &Tidegate, index: usize) -> Browser {
    let mut browser = Browser::start().await;
    let url = format!("http://{}:{}/doc/tree/work.ipynb?token={TOKEN}", host("lab"), tidegate.address.port());
    browser.call("Page.navigate", json!({"url": url})).await;
    let kernel = format!("{NOTEBOOK}.sessionContext.session.kernel");
    browser.wait_for(&format!("{kernel}.connectionStatus == 'connected' && {kernel}.status == 'idle'")).await;
    let run = format!(
        "{NOTEBOOK}.content.activeCellIndex = {index}, jupyterapp.commands.execute('notebook:run-cell')"
    );
    browser.wait_for(&format!("({run}, true)")).await;
    browser
}

/// `TIDEGATE_TEST_CELL_SECONDS` makes the cell run for longer.
#[tokio::test]
#[ignore = "needs jupyter-lab and chromium on PATH"]
async fn a_cell_finishes_with_its_tab_closed_and_its_variables_outlast_the_doze() {
    let seconds = std::env::var("TIDEGATE_TEST_CELL_SECONDS").map_or(20, |seconds| seconds.parse().unwrap());
    let work =
        format!("import time; open('begun', 'w'); time.sleep({seconds}); answer = 6 * 7; open('done', 'w')");
    let notebook = notebook(&[&work, "print('the answer is', answer)"]);
    let setup = Setup::new()
        .app(documents(&[&jupyter(), &secret("jupyter", TOKEN)]))
        .file("home/work.ipynb", notebook);
    let tidegate = setup.start().await.routed().await;

    let tab = run_cell(&tidegate, 0).await;
    eventually("the cell to begin", async || tidegate.path("home/begun").exists().then_some(())).await;
    drop(tab);
    let rest_of_the_cell = sleep(Duration::from_secs(seconds));
    tidegate.wait_why("lab", "says at /api/kernels that it is busy").await;
    rest_of_the_cell.await;
    tidegate.wait_log("lab-00001 dozes").await;
    assert!(tidegate.path("home/done").exists());

    let mut tab = run_cell(&tidegate, 1).await;
    tab.wait_for("document.body.innerText.includes('the answer is 42')").await;
    assert_eq!(tidegate.logs().matches("is ready on").count(), 1);
}
