#pragma once

// What all the HTML pages share: escaping, tables, sections and the page around them.

#include <string>
#include <string_view>
#include <vector>

namespace weft::job {

using Rows = std::vector<std::vector<std::string>>;

/// Escapes text for an HTML element or a quoted attribute. All text from a user or a site must go
/// through this.
std::string html(std::string_view text);
/// The same for text of several lines, whose line ends are kept.
std::string lines_html(const std::string& text);
/// A name from a user or a site, escaped, and isolated so that its direction affects nothing else.
std::string name_html(std::string_view name);
/// Such as "north, south and west", or "12 sites" for many.
std::string names_html(const std::vector<std::string>& names);

/// A table whose first row is its heading and whose first column names each row. The cells are HTML
/// already. It scrolls sideways if the page is too narrow.
std::string figures_table(const Rows& cells);

/// A heading with `body` under it, or nothing if `body` is empty. Both are HTML already.
std::string section(std::string_view title, const std::string& body);

/// One HTML file, with no script and no link to anything outside. `title` is plain text.
std::string html_page(std::string_view title, const std::string& body);

}  // namespace weft::job
