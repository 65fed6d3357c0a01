// Lays out the blocks of blocks.py. Their text arrives as strings, which Typst never reads as markup.
#let data = json("content.json")
#let (ink, faint, rule, wash) = (rgb("#1d2430"), rgb("#59626e"), rgb("#d5d9df"), rgb("#f3f5f7"))
#let tones = (good: rgb("#17683a"), bad: rgb("#b3261e"), open: rgb("#8a5a00"))
#let mono(body) = text(font: "DejaVu Sans Mono", size: 7.6pt, body)
#let name = data.blocks.at(0).text

#set document(title: name, date: none)
#set text(font: "DejaVu Sans", size: 9pt, fill: ink, lang: "en", ligatures: false)
#set par(leading: 0.6em, spacing: 1em)
#set page(paper: "a4", margin: (x: 20mm, top: 18mm, bottom: 20mm), footer: context text(7.5pt, faint)[
  #data.footer #h(1fr) Page #counter(page).display("1 of 1", both: true)
])
#show heading.where(level: 1): set text(14pt)
#show heading.where(level: 1): set block(above: 2em, below: 0.9em)
#show heading.where(level: 2): set text(10pt)
#show heading.where(level: 2): set block(above: 1.6em, below: 0.7em)
// A long word may break anywhere, or it would run off the page. A hash still fits on its line.
#show regex("\S{32,}"): word => if word.text.match(regex("^[0-9a-f]{64}$")) != none { word } else {
  word.text.clusters().map(box).join()
}

#let styled(cell) = {
  if cell.style in tones { text(tones.at(cell.style), weight: "bold", cell.text) }
  else if cell.style == "code" { mono(cell.text) }
  else if cell.style == "faint" { text(faint, cell.text) }
  else if cell.style == "strong" { strong(cell.text) }
  else { cell.text }
}

#let layouts = (
  title: it => {
    text(10pt, faint, it.subtitle)
    block(above: 0.9em, below: 1.4em, text(20pt, weight: "bold", it.text))
  },
  heading: it => {
    if it.new_page { pagebreak(weak: true) }
    heading(level: it.level, it.text)
  },
  paragraph: it => block(sticky: it.following in ("table", "code"), par(it.text)),
  note: it => par(text(8pt, faint, it.text)),
  code: it => block(width: 100%, fill: wash, inset: 7pt, breakable: it.text.len() > 1500, mono(it.text)),
  banner: it => {
    let tone = tones.at(it.style)
    block(width: 100%, fill: tone.lighten(92%), stroke: (left: 3pt + tone), inset: 11pt, {
      block(below: 0.9em, text(13pt, tone, weight: "bold", it.headline))
      it.text
    })
  },
  bullets: it => list(spacing: 0.75em, ..it.lines),
  table: it => {
    set text(8.3pt)
    set table.cell(breakable: it.rows.flatten().any(cell => cell.text.len() > 900))
    let header = if it.headers.len() > 0 { (table.header(..it.headers.map(strong)),) } else { () }
    let is_long = it.rows.len() > 12 or it.rows.flatten().map(cell => cell.text.len()).sum(default: 0) > 1300
    block(breakable: is_long, sticky: it.following == "figure" and not is_long, table(
      columns: it.widths.map(width => width * 1fr),
      stroke: (x, y) => (bottom: 0.5pt + rule),
      fill: (x, y) => if y == 0 and header.len() > 0 { wash },
      inset: (x: 4pt, y: 4.2pt),
      ..header,
      ..it.rows.flatten().map(styled),
    ))
  },
  figure: it => block(breakable: false, {
    align(center, image(it.file, width: 94%, alt: it.text))
    block(above: 0.5em, text(8pt, faint, it.text))
  }),
  signatures: it => block(breakable: false, above: 2em, {
    heading(level: 1, "Sign-off")
    par(it.text)
    table(
      columns: (auto, ..it.roles.map(_ => 1fr)),
      rows: (auto, ..it.fields.map(_ => 10mm)),
      align: horizon,
      stroke: 0.5pt + faint,
      [], ..it.roles.map(strong),
      ..it.fields.map(field => (field, ..it.roles.map(_ => []))).flatten(),
    )
  }),
)

#for (number, it) in data.blocks.enumerate() {
  let following = data.blocks.at(number + 1, default: (kind: none)).kind
  layouts.at(it.kind)(it + (following: following))
}
