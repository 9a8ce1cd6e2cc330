//! The page's files, embedded as they are written.

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../ui/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "actions.js",
    "api.js",
    "chart.js",
    "dom.js",
    "format.js",
    "graph/blocks.js",
    "graph/details.js",
    "graph/draw.js",
    "graph/shapes.js",
    "graph/timeline.js",
    "graph/view.js",
    "icon.svg",
    "index.html",
    "main.js",
    "pages/deliveries.js",
    "pages/instance.js",
    "pages/instances.js",
    "pages/overview.js",
    "pages/queues.js",
    "pages/schedules.js",
    "route.js",
    "styles/charts.css",
    "styles/controls.css",
    "styles/graph.css",
    "styles/layout.css",
    "styles/theme.css",
    "widgets.js",
];

/// The content type and the text of the file at a URL's path.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((content_type, text))
}
