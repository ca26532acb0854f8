//! Opening hours, closed dates and warm hours, on the real clock. Daylight saving
//! time is covered by the core's unit tests.

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::{HTML, JSON};
use crate::harness::{Service, Tidegate, condition, documents};

/// This zone has no daylight saving time, and its offset of 5:30 exposes any rounding to whole hours.
const ZONE: &str = "Asia/Kolkata";
const ZONE_OFFSET_SECONDS: i32 = 19_800;

/// A whole minute, at least this many seconds from now.
pub fn minute_after(seconds: i64) -> Timestamp {
    Timestamp::from_second((Timestamp::now().as_second() + seconds) / 60 * 60 + 60).unwrap()
}

fn local(time: Timestamp, format: &str) -> String {
    Offset::from_seconds(ZONE_OFFSET_SECONDS).unwrap().to_datetime(time).strftime(format).to_string()
}

/// A schedule for the six hours from `start`, on every day of the week.
pub fn hours_from(start: Timestamp) -> String {
    let end = start + SignedDuration::from_hours(6);
    format!("Mon-Sun {}-{} {ZONE}", local(start, "%H:%M"), local(end, "%H:%M"))
}

#[tokio::test]
async fn a_closed_app_says_when_it_reopens_unless_it_is_stopped_by_hand() {
    let opens = minute_after(7200);
    let shop = Service::new("shop").annotation("tidegate.dev/open-hours", hours_from(opens));
    let tidegate = Tidegate::start(shop).await;
    let when = format!("{} ({ZONE})", local(opens, "%A %-d %B at %H:%M"));
    let text = tidegate.wait_status_and_reason("shop", (503, "Stopped")).await;
    assert_eq!(text.text(), format!("shop is closed. It reopens on {when}.\n"));
    assert!((7000..=7260).contains(&text.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert!(tidegate.send_with_headers("shop", "GET /", &[HTML]).await.text().contains(&when));
    assert_eq!(
        tidegate.send_with_headers("shop", "GET /", &[JSON]).await.json()["reopensAt"],
        opens.to_string()
    );
    let service = tidegate
        .wait_object("Service", "shop", |service| condition(service, "Stopped")["reason"] == "Closed")
        .await;
    assert_eq!(service["status"]["annotations"]["tidegate.dev/next-change"], opens.to_string());

    tidegate.command("stop shop").await.unwrap();
    tidegate
        .wait_object("Service", "shop", |service| condition(service, "Stopped")["reason"] == "Manual")
        .await;
    assert_eq!(tidegate.get("shop", "/").await.header("retry-after"), None);
    assert!(tidegate.command("resume shop --wait").await.unwrap().contains("is closed by its schedule"));
    assert!(tidegate.processes("shop").is_empty());
}

#[tokio::test]
async fn a_closed_date_stops_an_app_in_its_warm_hours() {
    let [today, tomorrow] = [0, 86_400].map(|seconds| local(minute_after(seconds - 60), "%F"));
    let shop =
        Service::new("shop").asleep().annotation("tidegate.dev/warm-hours", hours_from(minute_after(-3600)));
    let tidegate = Tidegate::start(&shop).await;
    tidegate.wait_processes("shop", 1).await;
    tidegate.edit(shop.annotation("tidegate.dev/closed-dates", format!("{today}..{tomorrow}"))).await;
    assert!(
        tidegate
            .wait_status_and_reason("shop", (503, "Stopped"))
            .await
            .text()
            .contains("at 00:00 (Asia/Kolkata)")
    );
    tidegate.wait_processes("shop", 0).await;
}

#[tokio::test]
async fn a_boundary_takes_effect_by_itself_and_also_when_it_passes_during_a_restart() {
    let boundary = minute_after(30);
    let (before, after) = (hours_from(boundary - SignedDuration::from_hours(6)), hours_from(boundary));
    let app = |name, key: &str, hours: &str| {
        let service = Service::new(name).asleep().scaling("min-scale", 2).scaling("window", "6s");
        service.annotation(&format!("tidegate.dev/{key}-hours"), hours)
    };
    let apps = documents(&[
        &app("closing", "open", &before),
        &app("opening", "open", &after),
        &app("cooling", "warm", &before),
        &app("warming", "warm", &after),
    ]);
    let (steady, mut restarted) = tokio::join!(Tidegate::start(&apps), Tidegate::start(&apps));
    for tidegate in [&steady, &restarted] {
        tidegate.wait_processes("closing", 2).await;
        tidegate.wait_processes("cooling", 2).await;
        assert!(tidegate.processes("opening").is_empty() && tidegate.processes("warming").is_empty());
    }
    restarted.stop(Signal::SIGTERM).await;
    sleep(boundary.duration_since(Timestamp::now()).try_into().unwrap_or_default()).await;
    restarted.start_again().await;

    for tidegate in [&steady, &restarted] {
        for (name, count) in [("opening", 2), ("warming", 2), ("closing", 0), ("cooling", 0)] {
            tidegate.wait_processes(name, count).await;
        }
        assert_eq!(tidegate.get("closing", "/").await.verdict(), (503, "Stopped"));
        assert_eq!(tidegate.get("cooling", "/").await.status, 200);
        let warm = tidegate
            .wait_object("Service", "warming", |service| condition(service, "Scheduled")["reason"] == "Warm");
        assert_eq!(warm.await["metadata"]["generation"], 1);
    }
}
