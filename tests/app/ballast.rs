//! Memory that the app fills once, for tests of paging it out.

/// It is not zero, because the kernel need not store a page of zeros.
const FILLING: u8 = 0x5a;
const PAGE_SIZE: usize = 4096;

pub struct Ballast(Vec<u8>);

impl Ballast {
    pub fn new(mebibytes: usize) -> Self {
        Self(vec![FILLING; mebibytes << 20])
    }

    /// Touches every page.
    pub fn is_intact(&self) -> bool {
        self.0.iter().step_by(PAGE_SIZE).all(|byte| *byte == FILLING)
    }
}
