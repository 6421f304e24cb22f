//! CoreDNS releases.

/// Major, minor and patch.
pub type Release = (u64, u64, u64);

/// The newest release whose removed plugins and options are known.
pub const NEWEST_KNOWN: Release = (1, 14, 7);

/// The release in an image tag, such as `v1.12.0`, `1.8` or `v1.11.1_vendor.3`.
pub fn release(tag: &str) -> Option<Release> {
    let numbers = tag.strip_prefix('v').unwrap_or(tag).split(['-', '_']).next()?;
    let numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    match numbers[..] {
        [major, minor] => Some((major, minor, 0)),
        [major, minor, patch] => Some((major, minor, patch)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vendors_suffixes_are_ignored() {
        assert_eq!(release("v1.11.1_vendor.3"), Some((1, 11, 1)));
        assert_eq!(release("1.8-eksbuild.2"), Some((1, 8, 0)));
        assert_eq!(release("latest"), None);
    }
}
