//! Grouped bar charts, stacked in one SVG.

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
const PANEL_HEIGHT: f64 = 300.0;
const BASELINE: f64 = 250.0;
const BAR_HEIGHT_MAX: f64 = 170.0;

/// Told apart with any common colour blindness.
pub(crate) const COLOURS: [&str; 4] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"];

pub struct Panel {
    pub title: &'static str,
    /// What the groups are.
    pub axis: &'static str,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub series: String,
    pub group: String,
    pub value: f64,
}

/// Draws the panels that have bars.
pub fn svg(panels: &[Panel]) -> String {
    let panels: Vec<&Panel> = panels.iter().filter(|panel| !panel.bars.is_empty()).collect();
    let height = PANEL_HEIGHT * panels.len() as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    for (index, panel) in panels.iter().enumerate() {
        let top = PANEL_HEIGHT * index as f64;
        svg += &format!("<g transform='translate(0 {top})'>\n{}</g>\n", panel.draw());
    }
    svg + "</svg>\n"
}

impl Panel {
    fn draw(&self) -> String {
        let series = self.distinct(|bar| &bar.series);
        let groups = self.distinct(|bar| &bar.group);
        let highest = self.bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
        let group_width = (WIDTH - 2.0 * MARGIN) / groups.len() as f64;
        let bar_width = (0.85 * group_width / series.len() as f64).min(70.0);
        let centre = |group: usize| MARGIN + group_width * (group as f64 + 0.5);

        let mut svg = text(MARGIN, 24.0, "font-size='15' font-weight='bold'", self.title);
        for (index, name) in series.iter().enumerate() {
            let (colour, left) = (COLOURS[index % COLOURS.len()], MARGIN + 170.0 * index as f64);
            svg += &rectangle(left, 37.0, 12.0, 12.0, colour);
            svg += &text(left + 17.0, 47.0, "", name);
            for bar in self.bars.iter().filter(|bar| bar.series == *name) {
                let group = groups.iter().take_while(|group| **group != bar.group).count();
                let x = centre(group) + bar_width * (index as f64 - series.len() as f64 / 2.0);
                let height = BAR_HEIGHT_MAX * bar.value / highest;
                svg += &rectangle(x + 1.0, BASELINE - height, bar_width - 2.0, height, colour);
                let label = format!("{:.*}", usize::from(highest < 100.0), bar.value);
                let style = "text-anchor='middle' font-size='10'";
                svg += &text(x + bar_width / 2.0, BASELINE - height - 4.0, style, &label);
            }
        }
        svg += &rectangle(MARGIN, BASELINE, WIDTH - 2.0 * MARGIN, 1.0, "#444");
        for (index, group) in groups.iter().enumerate() {
            svg += &text(centre(index), BASELINE + 17.0, "text-anchor='middle'", group);
        }
        svg + &text(WIDTH / 2.0, BASELINE + 36.0, "text-anchor='middle' fill='#555'", self.axis)
    }

    /// In order of first appearance.
    fn distinct(&self, label: fn(&Bar) -> &str) -> Vec<&str> {
        let mut labels = Vec::new();
        for label in self.bars.iter().map(label) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        labels
    }
}

pub(crate) fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(
        "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n"
    )
}

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

pub(crate) fn text(x: f64, y: f64, style: &str, content: &str) -> String {
    let content = escape(content);
    format!("<text x='{x:.1}' y='{y:.1}' {style}>{content}</text>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_rise_from_zero_in_proportion() {
        let bar = |series: &str, value| Bar { series: series.into(), group: "<1".into(), value };
        let svg = svg(&[
            Panel { title: "Empty", axis: "", bars: Vec::new() },
            Panel { title: "Rates", axis: "", bars: vec![bar("a", 200.0), bar("b", 100.0)] },
        ]);
        assert!(svg.contains("height='170.0'") && svg.contains("height='85.0'"), "{svg}");
        assert!(svg.contains(">&lt;1<") && !svg.contains("Empty"), "{svg}");
    }
}
