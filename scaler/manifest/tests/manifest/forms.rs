//! Every way of saving the same objects reads the same.

use std::fs;

use serde_json::{Value, json};
use tidegate_api::{Key, Settings};
use tidegate_manifest::Severity;

use crate::{SHOP, load_bytes, objects, parse};

fn shop_json() -> Value {
    serde_json::to_value(&parse(SHOP).unwrap().objects[0].object).unwrap()
}

#[test]
fn values_mean_what_they_mean_to_kubectl() {
    let service = shop_json();
    let template = &service["spec"]["template"];
    assert_eq!(service["metadata"]["namespace"], "default");
    assert_eq!(template["metadata"]["labels"], json!({"team": "retail", "tier": "web"}));
    assert_eq!(template["spec"]["volumes"][0]["secret"]["defaultMode"], 0o440);
    assert_eq!(template["spec"]["containers"][0]["resources"]["limits"]["cpu"], "0.5");
    let secret = parse(SHOP).unwrap().secrets.remove(&Key::new("default", "keys")).unwrap();
    assert_eq!(secret.data.unwrap().into_values().map(|bytes| bytes.0).collect::<Vec<_>>(), [b"one", b"two"]);
}

#[test]
fn encodings_and_wrappers_change_nothing() {
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let (service, other) = (shop_json(), json!({"apiVersion": "apps/v1", "kind": "Deployment"}));
    let forms: [Vec<u8>; _] = [
        SHOP.replace('\n', "\r\n").into(),
        format!("\u{feff}{}", SHOP.replace("---\n", "---\n\u{feff}")).into(),
        utf16(&format!("\u{feff}{SHOP}"), u16::to_le_bytes),
        utf16(SHOP, u16::to_be_bytes),
        format!("---\n# nothing\n---\n{SHOP}---\n...\n").into(),
        format!("{service:#}").replace("  ", "\t").into(),
        format!("{other}\n{service}\n").into(),
        json!([other, service]).to_string().into(),
        json!({"apiVersion": "v1", "kind": "List", "items": [service, other]}).to_string().into(),
    ];
    for form in forms {
        let read =
            load_bytes(&form).unwrap_or_else(|error| panic!("{error}\n{}", String::from_utf8_lossy(&form)));
        assert_eq!(objects(&read), objects(&parse(SHOP).unwrap()));
    }
}

#[test]
fn an_export_loses_what_the_cluster_added() {
    let mut service = shop_json();
    service["status"] = json!({"url": "http://shop", "fieldOfALaterRelease": 1});
    service["metadata"]["uid"] = "1234".into();
    service["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {}}}]);
    service["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    let owner = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "shop", "controller": true});
    let route = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Route", "metadata": {"name": "shop", "ownerReferences": [owner]}});
    let read =
        parse(&json!({"apiVersion": "v1", "kind": "List", "items": [service, route]}).to_string()).unwrap();
    assert_eq!(objects(&read), objects(&parse(SHOP).unwrap()));
    assert!(matches!(&read.warnings[..], [note] if note.severity == Severity::Note), "{:?}", read.warnings);
}

#[test]
fn a_folder_means_its_visible_manifests() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("nested.yaml")).unwrap();
    for (name, text) in
        [("shop.YML", SHOP), (".shop.yaml", "{"), ("shop.yaml~", "{"), ("package.json", "{\"a\": 1}")]
    {
        fs::write(path(name), text).unwrap();
    }
    let paths = [folder.path().to_owned(), path("shop.YML")];
    assert_eq!(tidegate_manifest::files(&paths), [path("package.json"), path("shop.YML")]);
    assert_eq!(tidegate_manifest::load(&paths, &Settings::default()).unwrap().objects.len(), 1);

    fs::write(path("half-saved.yaml"), "").unwrap();
    let (sound, errors) = tidegate_manifest::load_partly(&paths, &Settings::default());
    assert_eq!((sound.objects.len(), errors.len(), &*errors[0].file), (1, 1, &*path("half-saved.yaml")));
}

#[test]
fn generated_names_are_distinct_and_stable() {
    let service = SHOP.split("---").next().unwrap().replace("name: shop", "generateName: shop-");
    let read = parse(&format!("{service}---\n{service}")).unwrap();
    assert_eq!(
        objects(&read).iter().map(|object| object.key().name).collect::<Vec<_>>(),
        ["shop-1", "shop-2"]
    );
}
