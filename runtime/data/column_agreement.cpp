#include "runtime/data/column_agreement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/unicode.hpp"

namespace weft::data {
namespace {

/// A ratio of magnitudes that suggests different units. Centimetres and metres differ by 100,
/// whereas the weights of newborns and adults differ by only about 25.
constexpr double unit_ratio = 50;

using Words = std::vector<std::string>;
using WordPair = std::pair<std::string, std::string>;

double root_mean_square(const Column& column) {
  return std::hypot(column.mean, column.deviation);
}

/// Whether the column's mean shows the typical magnitude of its numbers. In other columns, a single
/// outlier may decide the magnitude.
bool is_concentrated(const Column& column) {
  return std::abs(column.mean) >= 0.7 * column.deviation;
}

using Site = std::pair<std::string, const Column*>;

/// Sorts the sites by `key`, and describes the first two neighbours for which `apart` is true.
/// Comparing the extremes would give false alarms: among many small sites they differ widely by
/// chance.
template <class Key, class Apart>
std::optional<std::string> find_gap(std::vector<Site> sites, const Key& key, const Apart& apart) {
  std::ranges::stable_sort(sites, {}, [&](const Site& site) { return key(*site.second); });
  const auto low = std::ranges::adjacent_find(
      sites, [&](const Site& a, const Site& b) { return apart(*a.second, *b.second); });
  if (low == sites.end()) return {};
  const auto describe = [](const Site& site) {
    return fmt::format("a mean of {:.4g} and a deviation of {:.4g} at {}", site.second->mean,
                       site.second->deviation, site.first);
  };
  return fmt::format("column {} has {}, but {}", quote(low->second->name), describe(low[0]),
                     describe(low[1]));
}

std::optional<std::string> check_numbers(const ColumnBySite& all) {
  std::vector<Site> sites;
  for (const auto& [site, own] : all) {
    // Dates have no unit to get wrong, and sites may rightly cover different years.
    if (own->is_date) continue;
    if (own->count >= least_rows_compared && own->deviation > 0) sites.emplace_back(site, own);
  }
  const auto is_scaled = [](const Column& small, const Column& large, double ratio, double spread) {
    return is_concentrated(small) && is_concentrated(large) &&
           root_mean_square(large) >= ratio * root_mean_square(small) &&
           large.deviation >= spread * small.deviation;
  };
  const auto plain = find_gap(sites, root_mean_square, [&](const Column& a, const Column& b) {
    return is_scaled(a, b, unit_ratio, 10);
  });
  if (plain) {
    throw Error(detail::printable(
        *plain + ", as if in another unit; convert one, or list the column in varies_by_site"));
  }
  auto warning = find_gap(sites, root_mean_square, [&](const Column& a, const Column& b) {
    return is_scaled(a, b, 8, 4) || root_mean_square(b) >= unit_ratio * root_mean_square(a);
  });
  if (warning) return warning;
  return find_gap(sites, std::mem_fn(&Column::mean), [](const Column& a, const Column& b) {
    return b.mean - a.mean > 4 * (a.deviation + b.deviation);
  });
}

std::optional<std::string> check_categories(const ColumnBySite& sites, bool is_label) {
  std::map<Words, std::size_t> lists;
  std::map<std::string_view, std::size_t> sites_with;
  for (const auto& [site, own] : sites) {
    if (own->categories.empty()) continue;
    ++lists[own->categories];
    for (const std::string& category : own->categories) ++sites_with[category];
  }
  if (lists.size() < 2) return {};
  const auto& [usual_site, usual] = *std::ranges::max_element(sites, {}, [&](const auto& site) {
    const Words& own = site.second->categories;
    return std::pair(own.empty() ? 0 : lists.at(own), own.size());
  });

  std::optional<std::string> warning;
  for (const auto& [site, own] : sites) {
    const auto pair = respelled(own->categories, usual->categories);
    // If some site has both words, they are different categories and not two spellings of one.
    const auto has_both = [&](const auto& list) {
      return std::ranges::count(list.first, pair->first) > 0 &&
             std::ranges::count(list.first, pair->second) > 0;
    };
    if (pair && std::ranges::none_of(lists, has_both)) {
      throw Error(detail::printable(fmt::format(
          "column {} has {} at {}, but {} at {}; rename one, or list the column in varies_by_site",
          quote(own->name), quote(pair->first), site, quote(pair->second), usual_site)));
    }
    const auto is_own = [&](const std::string& category) { return sites_with.at(category) == 1; };
    if (!is_label && !warning && site != usual_site && own->categories.size() >= 2 &&
        std::ranges::all_of(own->categories, is_own)) {
      warning =
          fmt::format("column {} has {} at {}, but {} at {}", quote(own->name),
                      quote_list(own->categories), site, quote_list(usual->categories), usual_site);
    }
  }
  return warning;
}

/// The spellings of two opposite answers, such as no and yes. Each word is surrounded by spaces.
struct Opposites {
  std::array<std::string_view, 2> spellings;

  std::optional<std::size_t> side_of(const std::string& category) const {
    const std::string word = " " + lower_case(category) + " ";
    for (std::size_t side = 0; side < spellings.size(); ++side) {
      if (spellings[side].find(word) != std::string_view::npos) return side;
    }
    return {};
  }
};

constexpr std::array opposites{
    Opposites{{" 0 no n false f nein non nee nej não neg negative absent ",
               " 1 yes y true t ja j oui si sí sì sim pos positive present "}},
    Opposites{{" m male man men männlich homme masculino h ",
               " f female woman women w weiblich femme femenino feminino "}},
};

/// Finds a category in each list that spell the same answer of `known` differently. All categories
/// must be in `known`, except that a list of three or more may have one other, such as "unknown".
std::optional<WordPair> synonyms(const Words& some, const Words& others, const Opposites& known) {
  const auto is_unknown = [&](const std::string& word) { return !known.side_of(word); };
  for (const Words* list : {&some, &others}) {
    if (std::ranges::count_if(*list, is_unknown) > (list->size() > 2 ? 1 : 0)) return {};
  }
  const auto has = [](const Words& list, const std::string& word) {
    return std::ranges::any_of(list,
                               [&](const auto& w) { return lower_case(w) == lower_case(word); });
  };
  for (const std::string& one : some) {
    for (const std::string& other : others) {
      // A lone letter or digit at each site may be a class of its own.
      if (some.size() + others.size() == 2 && one.size() + other.size() == 2) continue;
      if (known.side_of(one) && known.side_of(one) == known.side_of(other) && !has(others, one) &&
          !has(some, other)) {
        return WordPair(one, other);
      }
    }
  }
  return {};
}

/// Returns an example pair if `shorter` abbreviates `longer`: each short category must be the
/// prefix of exactly one long category, as "L" and "H" are of "low" and "high".
std::optional<WordPair> abbreviations(const Words& shorter, const Words& longer) {
  constexpr std::size_t longest = 3;
  if (shorter.size() < 2 || longer.size() > 2 * shorter.size()) return {};
  std::optional<WordPair> example;
  for (const std::string& word : shorter) {
    if (word.size() > longest) return {};
    const auto spells_out = [start = lower_case(word)](const std::string& other) {
      const std::string whole = lower_case(other);
      return whole.size() > start.size() && whole.starts_with(start) &&
             whole[start.size()] >= 'a' && whole[start.size()] <= 'z';
    };
    if (std::ranges::count_if(longer, spells_out) != 1 || std::ranges::count(longer, word) > 0) {
      return {};
    }
    if (!example) example = WordPair(word, *std::ranges::find_if(longer, spells_out));
  }
  return example;
}

}  // namespace

std::optional<std::string> check_agreement(const ColumnBySite& sites, bool is_label) {
  const auto is_exempt = [](const auto& site) { return site.second->varies_by_site; };
  if (std::ranges::any_of(sites, is_exempt)) return {};
  const std::optional<std::string> warning = check_numbers(sites);
  return warning ? warning : check_categories(sites, is_label);
}

bool is_far_smaller(double root_mean_square, const Column& all) {
  const double ratio = is_concentrated(all) ? unit_ratio : 10 * unit_ratio;
  return ratio * root_mean_square < data::root_mean_square(all);
}

bool has_small_site(const ColumnBySite& sites, const Column& all) {
  return !all.is_date && std::ranges::any_of(sites, [&](const auto& site) {
    const double size = root_mean_square(*site.second);
    return size > 0 && is_far_smaller(size / 2, all);
  });
}

std::optional<WordPair> respelled(const Words& some, const Words& others) {
  for (const Opposites& known : opposites) {
    if (auto pair = synonyms(some, others, known)) return pair;
  }
  if (auto pair = abbreviations(some, others)) return pair;
  const auto pair = abbreviations(others, some);
  return pair ? std::optional(WordPair(pair->second, pair->first)) : std::nullopt;
}

bool are_plainly_negative_and_positive(const std::string& first, const std::string& second) {
  const std::string both = lower_case(first) + '\n' + lower_case(second);
  return both == "0\n1" || both == "no\nyes" || both == "false\ntrue";
}

}  // namespace weft::data
