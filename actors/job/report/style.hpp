#pragma once

#include <string_view>

namespace weft::job {

inline constexpr std::string_view report_style = R"css(
:root { color-scheme: light dark; --ink: #1c2430; --faint: #5b6675; --rule: #d9dee5; --paper: #fff;
  --mark: #fff3c4; --out: #d1242f; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6eaf0; --faint: #9aa5b4; --rule: #343c48; --paper: #14181f; --mark: #4a3f12;
    --out: #ff6b6b; }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 72rem; margin: 0 auto; padding: 1rem 1rem 3rem; }
h1, h3, p, li, pre, .text { overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin-bottom: .5rem; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid var(--rule); }
h3 { font-size: 1rem; }
.note, figcaption { color: var(--faint); }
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
.site { display: grid; grid-template-columns: 9rem 1fr 1fr; gap: .1rem 1.5rem; padding: .4rem 0;
  border-bottom: 1px solid var(--rule); }
.site small { color: var(--faint); }
@media (max-width: 40rem) {
  .site { grid-template-columns: 1fr 1fr; gap: .1rem .8rem; }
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
