#pragma once

#include <string_view>

namespace weft::job {

inline constexpr std::string_view report_style = R"css(
:root { color-scheme: light dark; --ink: #1c2430; --faint: #5b6675; --rule: #d9dee5; --paper: #fff;
  --mark: #fff3c4; --out: #d1242f; --good: #15803d; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6eaf0; --faint: #9aa5b4; --rule: #343c48; --paper: #14181f; --mark: #4a3f12;
    --out: #ff6b6b; --good: #4ade80; }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 74rem; margin: 0 auto; padding: 1rem 1rem 3rem; }
h1, h3, p, li, pre, .text { overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin-bottom: .5rem; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid var(--rule); }
h3 { font-size: 1rem; }
.note { color: var(--faint); font-size: 14px; }
figcaption { font-weight: 600; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem .8rem .25rem 0; }
.rows tr { border-bottom: 1px solid var(--rule); }
.rows th { font-weight: 500; color: var(--faint); }
.rows .text { min-width: 7rem; }
.differs { background: var(--mark); }
pre, code { font: 13px/1.45 ui-monospace, monospace; white-space: pre-wrap; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr));
  gap: 1.5rem 2rem; }
figure { margin: 0; }
.plot { padding: .8rem 1rem 1.7rem 3.6rem; }
.plot > svg { display: block; width: 100%; height: 12rem; }
.plot svg { overflow: visible; }
.plot line { stroke: var(--rule); }
.plot text { fill: var(--faint); font-size: 12px; }
path { fill: none; stroke: currentColor; stroke-width: 2; vector-effect: non-scaling-stroke; }
circle { fill: currentColor; }
.d1 path { stroke-dasharray: 7 4; } .d2 path { stroke-dasharray: 2 3; }
.c0 { color: #2f7ed8; } .c1 { color: #e07b00; } .c2 { color: #1a9e6f; } .c3 { color: #c2569b; }
.c4 { color: #8a6fd6; } .c5 { color: #a38b00; } .c6 { color: #22a5bd; } .c7 { color: #858c96; }
.legend { list-style: none; display: flex; flex-wrap: wrap; gap: 0 1.2rem; margin: 0; padding: 0; }
.legend svg { width: 26px; height: 10px; margin-right: .4rem; }
.main path { stroke-width: 3; } .minor path { stroke-width: 1.2; opacity: .75; }
.plot line.best { stroke: var(--faint); stroke-dasharray: 3 4; }
.plot line.range { stroke: currentColor; opacity: .45; }
.squares { grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); }
.squares .plot { position: relative; padding-bottom: .2rem; }
.squares .plot > svg { height: auto; aspect-ratio: 1 / .9; }
.x, .y { display: block; text-align: center; font-size: 13px; color: var(--faint); }
.x { margin-top: 1.3rem; }
.y { position: absolute; inset: 0 auto 2rem 0; writing-mode: vertical-rl; rotate: 180deg; }
.answer { font-size: 1.1rem; font-weight: 600; }
.state, .cautions { background: var(--mark); padding: .5rem .8rem; border-radius: 6px; }
.cautions { padding-left: 1.8rem; }
.tiles { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(11rem, 45%), 1fr));
  gap: .6rem; }
.tiles div { border: 1px solid var(--rule); border-radius: 6px; padding: .5rem .8rem; }
.tiles b, .tiles small, .figures small { display: block; }
.tiles b { font-size: 1.5rem; line-height: 1.25; }
small, dt { color: var(--faint); }
.forest { display: grid; grid-template-columns: auto minmax(3rem, 1fr) auto; gap: 0 .8rem;
  font-size: 13px; font-variant-numeric: tabular-nums; }
.forest svg { width: 100%; height: 19px; overflow: visible; }
.forest line { stroke: var(--rule); }
.forest line.range { stroke: currentColor; stroke-width: 2; }
.forest text { fill: var(--faint); font-size: 12px; }
.group { grid-column: 1 / -1; margin-top: .4rem; padding-top: .25rem; font-size: 14px;
  border-top: 1px solid var(--rule); overflow-wrap: anywhere; }
.verdict { float: right; font-size: 13px; color: var(--faint); }
.better { color: var(--good); font-weight: 600; } .worse { color: var(--out); font-weight: 600; }
.figures { font-size: 14px; }
.figures tr { border-bottom: 1px solid var(--rule); }
.figures th { font-weight: 600; min-width: 3rem; }
.figures td { white-space: nowrap; padding-right: .6rem; }
.figures small { font-size: 11px; }
dl { display: grid; grid-template-columns: fit-content(35%) 1fr; gap: .3rem 1rem; overflow-wrap: anywhere; }
dd { margin: 0; }
.site { display: grid; grid-template-columns: 9rem 1fr 1fr; gap: .1rem 1.5rem; padding: .4rem 0;
  border-bottom: 1px solid var(--rule); }
@media (max-width: 40rem) {
  .site { grid-template-columns: 1fr 1fr; gap: .1rem .8rem; }
  .forest text:not(:first-child, :last-child) { display: none; }
  .forest { gap: 0 .5rem; font-size: 12px; }
  .site > :first-child { grid-column: 1 / -1; }
}
.strip { display: block; width: 100%; height: 2rem; fill: #2f7ed8; }
.out { fill: var(--out); color: var(--out); }
rect.out { fill-opacity: .8; }
.confusion th, .confusion td { text-align: right; padding: .2rem .4rem; font-size: 13px; }
.confusion th { max-width: 9rem; overflow: hidden; text-overflow: ellipsis; white-space: pre; }
.confusion tr + tr td { border: 1px solid var(--rule); min-width: 1.4rem; }
.right { background: rgb(47 126 216 / calc(var(--share) * .55)); }
.wrong { background: rgb(224 123 0 / calc(var(--share) * .7)); }
)css";

}  // namespace weft::job
