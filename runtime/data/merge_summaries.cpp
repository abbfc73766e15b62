// Merges the sites' summaries into one preparation, and reports where the sites disagree or have
// withheld statistics.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/data/column_agreement.hpp"
#include "runtime/data/holdout.hpp"
#include "runtime/data/table_view.hpp"
#include "runtime/data/unicode.hpp"

namespace weft::data {
namespace {

using Sites = std::map<std::string, Summary>;

/// The labels' names, then the features'.
std::vector<std::string> names_in(const Summary& summary) {
  std::vector<std::string> names;
  for (const Column* label : summary.labels()) names.push_back(lower_case(label->name));
  for (const Column& column : summary.features) names.push_back(lower_case(column.name));
  return names;
}

std::vector<std::string> without(const std::vector<std::string>& all,
                                 const std::vector<std::string>& others) {
  const std::set<std::string> known(others.begin(), others.end());
  std::vector<std::string> rest = all;
  std::erase_if(rest, [&](const std::string& name) { return known.contains(name); });
  return rest;
}

std::string difference(const Summary& own, const Summary& usual) {
  if (own.positions != usual.positions) {
    if (own.positions == 0) return "has a header";
    return fmt::format("has {} columns and no header", own.positions);
  }
  const std::vector<std::string> lacking = without(names_in(usual), names_in(own));
  const std::vector<std::string> extra = without(names_in(own), names_in(usual));
  if (lacking.empty() && extra.empty()) return "has the numbered columns in another order";
  if (extra.empty()) return "lacks " + quote_list(lacking);
  if (lacking.empty()) return "also has " + quote_list(extra);
  return fmt::format("has {} and lacks {}", quote_list(extra), quote_list(lacking));
}

/// Throws unless all sites have the same columns. The error names the sites that differ from the
/// majority.
void check_columns(const Sites& sites) {
  const auto layout = [](const Summary& own) { return std::pair(own.positions, names_in(own)); };
  std::map<std::pair<std::int64_t, std::vector<std::string>>, std::size_t> counts;
  for (const auto& [site, own] : sites) ++counts[layout(own)];
  if (counts.size() == 1) return;
  const auto& usual = *std::ranges::max_element(
      sites, {}, [&](const auto& entry) { return counts.at(layout(entry.second)); });
  std::string message = fmt::format("the sites' columns differ from those of {}", usual.first);
  std::size_t named = 0;
  for (const auto& [site, own] : sites) {
    if (layout(own) == layout(usual.second) || ++named > 100) continue;
    message += fmt::format("{} {} {}", named == 1 ? ":" : ";", site, difference(own, usual.second));
  }
  throw Error(detail::printable(message));
}

/// Throws if two categories differ only in case or a final point, like "Male" and "male.", unless
/// the recipe lists the column in `categories`.
void check_spelling(const Recipe& recipe, const Column& column) {
  const auto is_it = [&](const std::string& name) {
    return lower_case(name) == lower_case(column.name);
  };
  if (std::ranges::any_of(recipe.categories, is_it)) return;
  std::map<std::string, std::string> spellings;
  for (const std::string& category : column.categories) {
    std::string plain = lower_case(category);
    if (plain.ends_with('.')) plain.pop_back();
    const auto [first, is_new] = spellings.emplace(plain, category);
    if (is_new) continue;
    if (recipe.kind == DataKind::images) {
      throw Error(detail::printable(fmt::format("the classes have both {} and {}; rename one",
                                                quote(first->second), quote(category))));
    }
    throw Error(detail::printable(fmt::format(
        "column {} has both {} and {}; rename one, or list the column in categories to keep both",
        quote(column.name), quote(first->second), quote(category))));
  }
}

std::vector<std::string> sites_withholding(const ColumnBySite& sites, Withheld reason) {
  std::vector<std::string> names;
  for (const auto& [site, own] : sites) {
    if (own->withheld == reason) names.push_back(site);
  }
  return names;
}

/// Merges one column's statistics and categories from all the sites.
Column pool_column(const Recipe& recipe, const ColumnBySite& sites) {
  Column all{.name = sites.begin()->second->name};
  // A column that looks like ids at one site is dropped at all sites.
  if (!sites_withholding(sites, Withheld::ids).empty()) return all;
  std::set<std::string> categories;
  std::vector<std::string> with_words;
  std::vector<std::string> with_numbers;
  std::vector<std::string> with_dates;
  double squares = 0;
  for (const auto& [site, column] : sites) {
    const Column& own = *column;
    all.gaps = all.gaps || own.gaps;
    all.empty_at_a_site = all.empty_at_a_site || own.empty_at_a_site;
    categories.insert(own.categories.begin(), own.categories.end());
    if (!own.categories.empty()) with_words.push_back(site);
    for (const auto& [name, rows] : own.class_rows) {
      if (recipe.counts_classes && categories.contains(name)) all.class_rows[name] += rows;
    }
    if (own.count == 0) continue;
    (own.is_date ? with_dates : with_numbers).push_back(site);
    const auto before = static_cast<double>(all.count);
    const auto added = static_cast<double>(own.count);
    const double step = own.mean - all.mean;
    all.count += own.count;
    all.mean += step * (added / (before + added));
    squares += added * (own.deviation * own.deviation + step * step * before / (before + added));
  }
  const auto refuse_both = [&](std::string_view kind, const std::vector<std::string>& where,
                               std::string_view other, const std::vector<std::string>& elsewhere) {
    if (where.empty() || elsewhere.empty()) return;
    throw Error(
        detail::printable(fmt::format("column {} holds {} at {}, but {} at {}", quote(all.name),
                                      kind, quote_list(where), other, quote_list(elsewhere))));
  };
  refuse_both("words", with_words, "numbers", with_numbers);
  refuse_both("words", with_words, "dates", with_dates);
  refuse_both("dates", with_dates, "numbers", with_numbers);
  all.is_date = !with_dates.empty();
  if (all.count > 0) all.deviation = std::sqrt(squares / static_cast<double>(all.count));
  all.gaps = all.gaps && all.count > 0;
  all.varies_by_site = has_small_site(sites, all);
  all.categories.assign(categories.begin(), categories.end());
  if (recipe.kind == DataKind::text) return all;

  check_spelling(recipe, all);
  const auto number = [](const std::string& category) { return read_number(category, '.'); };
  const auto is_number = [&](const std::string& category) { return number(category).has_value(); };
  if (std::ranges::all_of(categories, is_number))
    std::ranges::stable_sort(all.categories, {}, number);
  return all;
}

/// Where no row is censored, the event has only its positive class. Adds the negative one, if the
/// positive one shows how it is spelled.
void add_censored_class(std::vector<std::string>& classes) {
  if (classes.size() != 1) return;
  for (const char* negative : std::array{"0", "no", "false"}) {
    if (!are_plainly_negative_and_positive(negative, classes.back())) continue;
    classes.insert(classes.begin(), negative);
    return;
  }
}

/// Gives the positive class the number 1.
void order_classes(const Recipe& recipe, Column& label) {
  std::vector<std::string>& classes = label.categories;
  if (recipe.task == Task::survival) add_censored_class(classes);
  if (recipe.positive.empty()) {
    // "Yes" sorts before "no".
    if ((recipe.task == Task::binary || recipe.task == Task::survival) && classes.size() == 2 &&
        are_plainly_negative_and_positive(classes[1], classes[0])) {
      std::swap(classes[0], classes[1]);
    }
    return;
  }
  if (recipe.task == Task::regression) throw Error("a regression has no positive class");
  const std::optional<std::size_t> positive = Numbering(classes)(recipe.positive);
  if (classes.size() > 2 || (classes.size() == 2 && !positive)) {
    throw Error(detail::printable(
        fmt::format("positive is {}, and must be one of two classes; the label {} has {}",
                    quote(recipe.positive), quote(label.name), quote_list(classes))));
  }
  if (classes.size() == 2 && positive == 0) std::swap(classes[0], classes[1]);
}

/// Collects the warnings about the sites' columns, for the coordinator's log.
class ColumnWarnings {
 public:
  explicit ColumnWarnings(DataKind kind) : kind_(kind) {}

  /// Adds the warnings about one column. Throws if the sites clearly disagree.
  void add(const ColumnBySite& sites, const Column& all, bool is_label) {
    if (const auto names = sites_withholding(sites, Withheld::ids); !names.empty()) {
      lines_.push_back(fmt::format(
          "column {} looks like names or ids at {}, so it is withheld and is no feature; list it "
          "in ignore",
          quote(all.name), quote_list(names)));
      return;
    }
    if (const auto names = sites_withholding(sites, Withheld::few_rows); !names.empty()) {
      withheld_[{effect(all, is_label), names}].push_back(all.name);
    }
    if (kind_ == DataKind::text || (kind_ == DataKind::images && !is_label)) return;
    if (auto disagreement = check_agreement(sites, is_label))
      disagreements_.push_back(std::move(*disagreement));
  }

  bool has_withheld() const { return !lines_.empty() || !withheld_.empty(); }

  void log() const {
    constexpr std::size_t most = 10;
    std::vector<std::string> lines = lines_;
    for (const auto& [key, columns] : withheld_) {
      lines.push_back(fmt::format("{} withheld statistics of too few rows in {}: {}",
                                  quote_list(key.second), quote_list(columns), key.first));
    }
    for (const std::string& disagreement : disagreements_) {
      lines.push_back(disagreement +
                      "; if the sites mean the same by it, list it in varies_by_site");
    }
    for (std::size_t i = 0; i < std::min(lines.size(), most); ++i) {
      detail::log(LogLevel::warning, lines[i]);
    }
    if (lines.size() <= most) return;
    detail::log(LogLevel::warning,
                fmt::format("there are {} more such warnings about columns", lines.size() - most));
  }

 private:
  std::string_view effect(const Column& all, bool is_label) const {
    if (kind_ == DataKind::text) return "a character that no site reported is read as U+FFFD";
    if (all.width() == 0) return "no site reported any of it, so the model cannot use it";
    if (all.categories.empty()) return "the other sites' mean and deviation are used";
    return is_label ? "the model has only the classes that some site reported"
                    : "a category that no site reported counts as missing";
  }

  DataKind kind_;
  std::vector<std::string> lines_;
  /// The names of withheld columns, by the effect on the model and the sites that withheld them.
  std::map<std::pair<std::string_view, std::vector<std::string>>, std::vector<std::string>>
      withheld_;
  std::vector<std::string> disagreements_;
};

}  // namespace

Preparation pool(const Recipe& recipe, const Sites& sites) {
  for (const auto& [site, own] : sites) {
    if (own.more_labels.size() == recipe.more_labels.size()) continue;
    throw Error(detail::printable(site + " reports other labels than the job has"));
  }
  check_columns(sites);
  const Summary& first = sites.begin()->second;
  Summary all{.positions = first.positions};
  ColumnWarnings warnings(recipe.kind);
  const auto pooled = [&](bool is_label, const auto& column_of) {
    ColumnBySite columns;
    for (const auto& [site, own] : sites) columns[site] = &column_of(own);
    Column column = pool_column(recipe, columns);
    warnings.add(columns, column, is_label);
    return column;
  };
  for (std::size_t i = 0; i < first.features.size(); ++i) {
    all.features.push_back(
        pooled(false, [&](const Summary& own) -> const Column& { return own.features[i]; }));
  }
  all.label = pooled(true, [](const Summary& own) -> const Column& { return own.label; });
  if (recipe.task != Task::survival) order_classes(recipe, all.label);
  for (std::size_t i = 0; i < first.more_labels.size(); ++i) {
    all.more_labels.push_back(
        pooled(true, [&](const Summary& own) -> const Column& { return own.more_labels[i]; }));
    order_classes(recipe, all.more_labels.back());
  }
  warnings.log();
  for (const auto& [site, own] : sites) {
    all.bits = std::max(all.bits, own.bits);
    if (own.skewed_holdout) warn_of_skew(site);
  }
  try {
    return make_preparation({recipe, std::move(all)});
  } catch (const Error& error) {
    if (!warnings.has_withheld()) throw;
    throw Error(fmt::format(
        "{}; the sites withheld ids, and statistics of too few rows, so the job needs more "
        "rows or owners who lower min_rows",
        error.what()));
  }
}

}  // namespace weft::data
