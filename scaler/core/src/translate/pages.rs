//! Passes custom stop and waiting pages on to the gateway, within a limit on their total size.

use tidegate_api::Key;
use tidegate_api::pages::PageError;
use tidegate_proto::{MAX_MESSAGE_BYTES, Page};

use super::translator::{Translator, put};
use crate::model::page_id;

/// The limit on all pages together. Every gateway and every scaler keeps them all in memory.
const MAX_TOTAL_BYTES: usize = MAX_MESSAGE_BYTES / 4;

impl Translator {
    /// Stores or removes a ConfigMap's page, and returns whether it can be served.
    pub fn put_page(
        &mut self,
        key: &Key,
        page: Option<Result<Page, PageError>>,
    ) -> Option<Result<(), PageError>> {
        let id = page_id(key);
        let used: usize =
            self.pages.iter().filter(|(other, _)| **other != id).map(|(_, page)| page.size()).sum();
        let fit = |page: Page| {
            if used + page.size() <= MAX_TOTAL_BYTES { Ok(page) } else { Err(PageError::NoRoom) }
        };
        let page = page.map(|page| page.and_then(fit));
        put(&mut self.pages, &mut self.next.pages, id, page.clone().and_then(Result::ok));
        page.map(|page| page.and(Ok(())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_share_one_limit_on_their_total_size() {
        let mut translator = Translator::default();
        let mut offer = |name, size: Option<usize>| {
            let page = size.map(|size| Ok(Page { text: Some("x".repeat(size)), ..Page::default() }));
            translator.put_page(&Key::new("ns", name), page)
        };
        assert_eq!(
            [offer("a", Some(MAX_TOTAL_BYTES)), offer("a", Some(MAX_TOTAL_BYTES))],
            [Some(Ok(())), Some(Ok(()))]
        );
        assert_eq!(offer("b", Some(1)), Some(Err(PageError::NoRoom)));
        assert_eq!([offer("a", None), offer("b", Some(1))], [None, Some(Ok(()))]);
    }
}
