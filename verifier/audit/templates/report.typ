// Lays out the blocks of blocks.py, with the fields of layout.py.
// Their text arrives as strings, which Typst never reads as markup.
#let data = json("content.json")
#let (ink, faint, rule, wash) = (rgb("#1d2430"), rgb("#59626e"), rgb("#d5d9df"), rgb("#f3f5f7"))
#let tones = (good: rgb("#17683a"), bad: rgb("#b3261e"), open: rgb("#8a5a00"))
#let mono(body) = text(font: "DejaVu Sans Mono", size: 7.6pt, body)
#let name = data.blocks.at(0).text
#let tall-picture = 60mm // A taller one is made a little smaller.

#set document(title: name, date: none)
#set text(font: "DejaVu Sans", size: 9pt, fill: ink, lang: "en", ligatures: false)
#set par(leading: 0.6em, spacing: 1em)
#set page(paper: "a4", margin: (x: 20mm, top: 18mm, bottom: 20mm), footer: context text(7.5pt, faint)[
  #data.footer #h(1fr) Page #counter(page).display("1 of 1", both: true)
])
#show heading.where(level: 1): set text(13pt)
#show heading.where(level: 1): set block(above: 1.7em, below: 0.9em)
#show heading.where(level: 2): set text(10pt)
#show heading.where(level: 2): set block(above: 1.6em, below: 0.7em)
#show link: set text(rgb("#14307a"))

// Only a word that is wider than its column breaks, and then anywhere.
#let fitted(body) = layout(room => {
  show regex("\S{9,}"): word => context {
    if measure(word).width > room.width { word.text.clusters().map(box).join() } else { word }
  }
  body
})
#let whole(it) = for (i, piece) in it.pieces.enumerate() { if calc.odd(i) { box(piece) } else { piece } }

// A link gives a position, since Typst 0.14 writes named destinations that viewers cannot find.
#let styled(cell) = {
  if cell.style in tones { text(tones.at(cell.style), weight: "bold", whole(cell)) }
  else if cell.link != "" { context link(locate(label(cell.link)).position(), cell.text) }
  else if cell.style == "code" { mono(cell.text) }
  else if cell.style == "faint" { text(faint, whole(cell)) }
  else if cell.style == "strong" { strong(whole(cell)) }
  else { whole(cell) }
}

#let layouts = (
  title: it => {
    text(10pt, faint, it.subtitle)
    block(above: 0.9em, below: 1.3em, fitted(text(18pt, weight: "bold", it.text)))
  },
  heading: it => block(sticky: true, fitted[
    #heading(level: it.level, it.text) #if it.anchor != "" { label(it.anchor) }
  ], above: if it.level == 1 { 2.3em } else { 1.8em }, below: 0.9em),
  paragraph: it => block(sticky: it.leads, fitted(par(whole(it)))),
  note: it => fitted(par(text(8pt, faint, whole(it)))),
  code: it => block(width: 100%, fill: wash, inset: 7pt, breakable: not it.is_short, fitted(mono(it.text))),
  banner: it => {
    let tone = tones.at(it.style)
    block(width: 100%, fill: tone.lighten(92%), stroke: (left: 3pt + tone), inset: 10pt, fitted({
      block(below: 0.9em, text(13pt, tone, weight: "bold", it.headline))
      whole(it)
    }))
  },
  panels: it => for panel in it.panels {
    block(width: 100%, fill: wash, inset: 9pt, spacing: 0.7em, {
      block(below: 0.8em, text(10pt, weight: "bold", panel.title))
      set text(8.5pt)
      list(spacing: 0.7em, ..panel.lines.map(line => fitted(styled(line))))
    })
  },
  bullets: it => list(spacing: 0.75em, ..it.lines.map(fitted)),
  table: it => {
    set text(8.3pt)
    set table.cell(breakable: it.rows.flatten().any(cell => cell.text.len() > 900))
    let header = if it.headers.len() > 0 { (table.header(..it.headers.map(strong).map(fitted)),) } else { () }
    block(breakable: not it.is_short, table(
      columns: it.widths.map(width => width * 1fr),
      stroke: (x, y) => (bottom: 0.5pt + rule),
      fill: (x, y) => if y == 0 and header.len() > 0 { wash },
      inset: (x: 4pt, y: 4.2pt),
      ..header,
      ..it.rows.flatten().map(styled).map(fitted),
    ))
  },
  figure: it => block(breakable: false, width: 100%, {
    layout(room => {
      let height = measure(image(it.file, width: room.width)).height
      align(center, image(it.file, width: room.width * calc.clamp(tall-picture / height, 0.82, 1), alt: it.text))
    })
    block(above: 0.5em, fitted(text(8pt, faint, whole(it))))
  }),
  signatures: it => block(breakable: false, above: 2.3em, {
    heading(level: 1, "Sign-off")
    fitted(par(it.text))
    for (label, digest) in it.hashes {
      block(below: 0.6em, fitted(text(8.3pt, faint, label)))
      mono(digest)
    }
    table(
      columns: (auto, ..it.roles.map(_ => 1fr)),
      rows: (auto, ..it.fields.map(row => if row.slice(1).join() == "" { 8.5mm } else { auto })),
      align: horizon,
      stroke: 0.5pt + faint,
      [], ..it.roles.map(strong),
      ..it.fields.flatten(),
    )
  }),
)

#for it in data.blocks { layouts.at(it.kind)(it) }
