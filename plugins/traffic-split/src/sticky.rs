//! The key by which related requests find the same instance.

use http::header::SET_COOKIE;
use tidegate_plugin::{Context, Plugin, Refusal, RequestHeader, cookie, variables};
use tidegate_proto::{Affinity, StickyCookie};

/// Sets [`Context::affinity`].
#[derive(Debug)]
pub struct Sticky(pub Affinity);

impl Plugin for Sticky {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        context.affinity = Some(match &self.0 {
            Affinity::Hash(text) => hash(variables::expand(text, request, &context.origin).as_bytes()),
            Affinity::Cookie(sticky) => {
                cookie(request, &sticky.name).map_or_else(|| hand_out(sticky, context), hash)
            }
        });
        Ok(())
    }
}

fn hand_out(StickyCookie { name, attributes }: &StickyCookie, context: &mut Context) -> u32 {
    let value = format!("{:016x}", rand::random::<u64>());
    let secure = if context.origin.secure && !attributes.contains("; Secure") { "; Secure" } else { "" };
    let line = format!("{name}={value}{attributes}{secure}").parse().ok();
    context.reply_headers.extend(line.map(|line| (SET_COOKIE, line)));
    hash(value.as_bytes())
}

/// FNV-1a, which every gateway of every release computes alike.
fn hash(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |sum, byte| (sum ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}
