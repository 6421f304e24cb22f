use rand::seq::IndexedRandom;

/// Kubernetes' own choice for generated names, which spells no words.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// Five characters to end a new object's name with.
pub fn random_suffix() -> String {
    (0..5).filter_map(|_| ALPHABET.choose(&mut rand::rng()).copied().map(char::from)).collect()
}
