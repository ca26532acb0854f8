//! Updates on a connection. Each travels as pieces of one route, pool, page or shared text, so that no line
//! grows with the cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use crate::ids::SharedId;
use crate::tls::Private;
use crate::update::Update;
use crate::visit::visit_route;

/// The scaler's end of one connection.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Encoder {
    /// The texts that the gateway has. It is told to forget one when the scaler has dropped it.
    sent: HashMap<SharedId, Weak<str>>,
}

/// The gateway's end of one connection.
#[derive(Default)]
#[non_exhaustive]
pub struct Decoder {
    texts: HashMap<SharedId, Arc<str>>,
    partial: Update,
}

/// A route refers to a shared text that was not sent before it.
#[derive(Debug, thiserror::Error)]
#[error("a route refers to {0}, which has not been sent")]
#[non_exhaustive]
pub struct MissingText(SharedId);

impl Encoder {
    /// The pieces of an update, in the order in which to send them.
    pub fn split(&mut self, update: Update) -> Vec<Update> {
        let Update { routes, pools, pages, .. } = update;
        let piece = || Update { more: true, ..Update::default() };
        let dropped = self.sent.extract_if(|_, text| text.strong_count() == 0);
        let mut pieces: Vec<_> =
            dropped.map(|(id, _)| Update { texts: [(id, None)].into(), ..piece() }).collect();
        for (id, mut route) in routes {
            if let Some(route) = &mut route {
                visit_route(route, &mut |shared| {
                    if self.sent.insert(shared.id.clone(), Arc::downgrade(&shared.text)).is_none() {
                        let text = Some(Private(shared.text().into()));
                        pieces.push(Update { texts: [(shared.id.clone(), text)].into(), ..piece() });
                    }
                });
            }
            pieces.push(Update { routes: [(id, route)].into(), ..piece() });
        }
        pieces.extend(pools.into_iter().map(|pool| Update { pools: [pool].into(), ..piece() }));
        pieces.extend(pages.into_iter().map(|page| Update { pages: [page].into(), ..piece() }));
        pieces.push(Update {
            routes: BTreeMap::new(),
            pools: BTreeMap::new(),
            pages: BTreeMap::new(),
            ..update
        });
        pieces
    }
}

impl Decoder {
    /// Takes the next piece, and returns the whole update if that was its last.
    pub fn push(&mut self, mut piece: Update) -> Result<Option<Update>, MissingText> {
        for (id, text) in std::mem::take(&mut piece.texts) {
            match text {
                Some(Private(text)) => self.texts.insert(id, text.into()),
                None => self.texts.remove(&id),
            };
        }
        let mut missing = None;
        for route in piece.routes.values_mut().flatten() {
            visit_route(route, &mut |shared| match self.texts.get(&shared.id) {
                Some(text) => shared.text = text.clone(),
                None => missing = Some(shared.id.clone()),
            });
        }
        if let Some(id) = missing {
            return Err(MissingText(id));
        }
        self.partial.routes.extend(std::mem::take(&mut piece.routes));
        self.partial.pools.extend(std::mem::take(&mut piece.pools));
        self.partial.pages.extend(std::mem::take(&mut piece.pages));
        if piece.more {
            return Ok(None);
        }
        let Update { routes, pools, pages, .. } = std::mem::take(&mut self.partial);
        Ok(Some(Update { routes, pools, pages, ..piece }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Filter, Listener, Phase, PluginSpec, Route, RouteId, Rule, SharedText, VirtualHost};

    fn guarded(routes: &[&str], users: &SharedText) -> Update {
        guarded_by(routes, Filter::PasswordFile { realm: String::new(), users: users.clone() })
    }

    fn guarded_by(routes: &[&str], filter: Filter) -> Update {
        let rule = Rule::answering(filter);
        let host = VirtualHost { listener: Listener::Public, names: Vec::new(), rules: vec![rule; 70] };
        let route = Route { hosts: vec![host], ..Route::default() };
        let routes = routes.iter().map(|id| (RouteId::new(*id), Some(route.clone()))).collect();
        Update { version: 7, complete: true, routes, ..Update::default() }
    }

    /// Returns the lines that were sent, and what the decoder made of them.
    fn transmit(encoder: &mut Encoder, decoder: &mut Decoder, update: &Update) -> (Vec<String>, Update) {
        let pieces = encoder.split(update.clone());
        let lines: Vec<_> = pieces.iter().map(|piece| serde_json::to_string(piece).unwrap()).collect();
        let mut whole: Vec<_> = lines
            .iter()
            .filter_map(|line| decoder.push(serde_json::from_str(line).unwrap()).unwrap())
            .collect();
        assert_eq!(whole.len(), 1);
        (lines, whole.remove(0))
    }

    #[test]
    fn a_text_is_sent_once_and_forgotten_with_its_last_use() {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        let users = SharedText::new("ns/users", "the whole file");
        for (routes, copies) in [(&["a", "b"][..], 1), (&["c"], 0)] {
            let update = guarded(routes, &users);
            let (lines, mut received) = transmit(&mut encoder, &mut decoder, &update);
            assert_eq!(lines.concat().matches("the whole file").count(), copies);
            assert_eq!(lines.len(), copies + routes.len() + 1);
            assert_eq!(received, update);
            for route in received.routes.values_mut().flatten() {
                visit_route(route, &mut |shared| assert_eq!(shared.text(), "the whole file"));
            }
        }
        drop(users);
        transmit(&mut encoder, &mut decoder, &Update::default());
        assert!(decoder.texts.is_empty());
    }

    #[test]
    fn the_secrets_of_a_plugin_and_of_its_back_ends_travel_once_and_stay_out_of_logs() {
        let spec = |text| {
            let spec = PluginSpec::new("type", "ns/name", Phase::Authentication, serde_json::json!({"a": 1}));
            spec.with_secret("secret", "key", SharedText::new("ns/secret", text))
        };
        let mut outer = spec("outer value");
        outer.backends.insert("app".into(), Rule::answering(Filter::Plugin(spec("inner value").into())));
        let update = guarded_by(&["a", "b"], Filter::Plugin(outer.into()));
        let (lines, received) = transmit(&mut Encoder::default(), &mut Decoder::default(), &update);
        assert_eq!(["outer value", "inner value"].map(|text| lines.concat().matches(text).count()), [1, 1]);
        assert!(!format!("{received:?}").contains("value"));
        assert_eq!(received, update);

        let filter = &received.routes[&RouteId::new("b")].as_ref().unwrap().hosts[0].rules[69].filters[0];
        assert!(filter.is_access_rule());
        let Filter::Plugin(outer) = filter else { panic!("not a plugin") };
        let Filter::Plugin(inner) = &outer.backends["app"].filters[0] else { panic!("not a plugin") };
        assert_eq!(
            [outer, inner].map(|spec| spec.secret("secret", "key").unwrap().text()),
            ["outer value", "inner value"]
        );
    }

    #[test]
    fn a_route_without_its_text_is_an_error() {
        let update = guarded(&["a"], &SharedText::new("ns/users", "the whole file"));
        assert!(Decoder::default().push(update).is_err());
    }
}
