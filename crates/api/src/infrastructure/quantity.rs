use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const SUFFIXES: [(&str, f64); 9] = [
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
];

/// The quantity times `scale`, to the nearest whole number. `None` if it is malformed, negative or absurdly large.
pub fn scaled(quantity: &Quantity, scale: u32) -> Option<u64> {
    let text = quantity.0.as_str();
    let with_suffix = SUFFIXES.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, *factor)));
    let (number, factor) = with_suffix.unwrap_or((text, 1.0));
    let value = number.parse::<f64>().ok()? * factor * f64::from(scale);
    (0.0..1e15).contains(&value).then(|| value.round() as u64)
}
