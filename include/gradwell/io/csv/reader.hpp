// Turns the rows of a table into tensors.
#pragma once

#include "gradwell/io/csv/field.hpp"
#include "gradwell/io/csv/totals.hpp"

namespace gradwell::detail {

/// Converts each row to numbers as it is read. The first rows decide a column's type, and the rest must match it.
template <class Input, class Target>
class CsvReader {
  static constexpr bool has_classes = std::same_as<Target, std::int64_t>;
  using Names = std::vector<std::string>;
  using Stored = std::common_type_t<Input, Target>;

 public:
  CsvReader(CsvText& text, const data::CsvOptions& options) : table_(text, options) {}

  data::Table<Input, Target> read() {
    choose_fields();
    for (CsvField& field : fields_) field.start();
    for (CsvRow row; table_.next(row); ++rows_since_numbers_) add(row);
    if (const std::int64_t line = totals_.finish()) refuse_total(line, line == numbers_.line);
    if (result_.lines.empty()) fail({first_fault_, ", and so on: every row was dropped"});
    for (CsvField& field : fields_) describe(field);
    copy_values();
    return std::move(result_);
  }

 private:
  void choose_fields() {
    std::map<std::size_t, Names> coded;
    std::set<std::size_t> left_out;
    for (const data::Column& column : options_.one_hot) coded[table_.find(column)];
    for (const auto& [name, categories] : options_.categories) coded[table_.find(name)] = categories;
    for (const data::Column& column : options_.skip_columns) left_out.insert(table_.find(column));
    const std::string& rule = options_.text_columns;
    const auto add_input = [&](std::size_t i, bool is_named) {
      const bool is_text = table_.is_text(i), is_empty = !is_text && table_.count_in(i, is_number) == 0;
      // pandas and R write row numbers as an unnamed first column. A column empty in the first rows may fill later.
      const bool is_index = i == 0 && table_.has_header && table_.names[i].empty();
      const bool may_go = (rule != "error" || table_.names[i].empty()) && (!fills_ || !table_.unread.has(1));
      const bool is_unused = !is_named && (is_index || (is_empty && may_go) || (is_text && rule == "skip"));
      if (is_unused || left_out.contains(i)) return result_.skipped_columns.push_back(table_.label_of(i));
      const bool is_coded = coded.contains(i) || (is_text && rule == "one_hot" && options_.categories.empty());
      fields_.push_back({table_, decimal_, i, false, is_named, is_coded, coded.contains(i) ? coded[i] : Names()});
    };
    const std::size_t target = options_.target ? table_.find(*options_.target) : table_.width;
    for (const data::Column& column : options_.columns) add_input(table_.find(column), true);
    for (std::size_t i = 0; i < table_.width; ++i) {
      const bool is_new = coded.contains(i) && std::ranges::count(fields_, i, &CsvField::column) == 0;
      if (i != target && (options_.columns.empty() || is_new)) add_input(i, coded.contains(i));
    }
    if (options_.target) fields_.push_back({table_, decimal_, target, true, true, has_classes, options_.classes});
  }

  void add(CsvRow& row) {
    const std::size_t width = table_.width, cells = std::min(row.cells.size(), std::max(row.used, width));
    if (cells != width)
      return reject(row, join({table_.place(row.line), ": there are ", cells, " cells, but the table has ", width}));
    // Blocks of over 32 MiB go back to the system as they are freed, so the values are never in memory twice.
    constexpr std::size_t block = (std::size_t{33} << 20) / sizeof(Stored);
    if (blocks_.back().size() + fields_.size() > block) blocks_.emplace_back().reserve(block);
    const CsvField* bad = nullptr;
    std::size_t numbers = 0, words = 0;
    numbers_.values.clear();
    for (CsvField& field : fields_) {
      const std::string& cell = row.cells[field.column];
      double value = field.is_coded ? field.code_of(cell, row.line) : field.number_in(cell, row.line);
      if (std::isinf(field.is_target ? static_cast<Stored>(value) : static_cast<Input>(value))) value = NAN;
      if (std::isnan(value) && (bad == nullptr || field.is_target)) bad = &field;
      field.sum += std::isnan(value) ? 0 : value;
      field.numbers += std::isnan(value) ? 0 : 1;
      blocks_.back().push_back(static_cast<Stored>(value));
      if (field.is_coded) continue;
      numbers += std::isnan(numbers_.values.emplace_back(value)) ? 0 : 1;
      words += std::isnan(value) && is_word(cell) ? 1 : 0;
    }
    if (numbers > 0 && !options_.keep_totals && options_.skip_footer != 0) {
      numbers_.line = row.line;
      numbers_.has_label = numbers < width && !std::all_of(row.cells.begin(), row.cells.begin() + width, is_number);
      const auto says_total = [](const std::string& cell) { return lower_case(cell.substr(0, 5)) == "total"; };
      // With few rows the sums alone are weak evidence, so the label counts too.
      numbers_.says_total = result_.lines.size() < 8 && std::ranges::any_of(row.cells, says_total);
      if (const std::int64_t line = totals_.add(numbers_)) refuse_total(line, false);
      rows_since_numbers_ = 0;
    }
    // Never fill a target: it would be learnt as true. Nor a row of only words, which holds units, names or a note.
    const bool is_words = numbers == 0 && (words > 1 || (row.used == 1 && (row.follows_gap || result_.lines.empty())));
    if (bad == nullptr || (fills_ && !bad->is_target && !is_words)) return result_.lines.push_back(row.line);
    blocks_.back().resize(blocks_.back().size() - fields_.size());
    for (CsvField& field : fields_) field.forget(row.line);
    reject(row, bad->fault_of(row.cells[bad->column], row.line), !bad->is_target && !is_words);
  }

  void reject(CsvRow& row, const std::string& fault, bool can_be_filled = false) {
    if (result_.dropped_rows++ == 0) first_fault_ = fault;
    if (options_.bad_cells == "drop_row") return;
    std::int64_t footer = table_.footer;
    while (++footer > 0 && is_word(row.cells[0]) && std::ranges::none_of(row.cells, is_number)) {
      if (!table_.next(row)) fail({fault, "; if notes follow the table, set the option skip_footer to ", footer});
    }
    fail({fault, "; to go on, set bad_cells to drop_row", can_be_filled ? ", fill or mean" : ", or set skip_lines"});
  }

  [[noreturn]] void refuse_total(std::int64_t line, bool is_last) const {
    fail({table_.place(line), ": by its numbers this row looks like a total or a mean: set the option ",
          is_last ? "skip_footer to " : "skip_lines to ", is_last ? rows_since_numbers_ + table_.footer : line,
          ", or keep_totals if it is data"});
  }

  void describe(CsvField& field) {
    field.finish();
    if (options_.bad_cells == "mean" && field.numbers == 0) fail({field.subject(), " has no value to take a mean of"});
    if (field.is_target) return void(result_.classes = has_classes ? field.names : Names());
    if (!field.is_coded) return result_.columns.push_back(table_.names[field.column]);
    const std::string label = table_.label_of(field.column);
    for (const std::string& name : result_.categories[label] = field.names)
      result_.columns.push_back(join({label, "=", name}));
    if (std::cmp_greater(result_.lines.size() * result_.columns.size() * sizeof(Input), options_.max_bytes))
      fail({field.subject(), " as one-hot columns takes more than max_bytes: raise that, or list it in skip_columns"});
  }

  void copy_values() {
    const std::int64_t rows = std::ssize(result_.lines);
    auto* input = view_of(result_.inputs = empty<Input>({rows, result_.columns.size()})).template data<Input>();
    if (options_.target) result_.targets = empty<Target>(has_classes ? Shape{rows} : Shape{rows, 1});
    auto* target = options_.target ? view_of(result_.targets).template data<Target>() : nullptr;
    for (const bool takes_mean = options_.bad_cells == "mean"; !blocks_.empty(); blocks_.pop_front()) {
      for (auto field = fields_.begin(); const Stored value : blocks_.front()) {
        const bool is_gap = std::isnan(value);
        result_.filled_cells += is_gap ? 1 : 0;
        const double filler = takes_mean ? field->sum / field->numbers : options_.fill_value;
        const double number = is_gap ? filler : field->is_coded ? field->labels[value] : value;
        if (field->is_target) *target++ = static_cast<Target>(number);
        if (!field->is_target && !field->is_coded) *input++ = static_cast<Input>(number);
        for (std::size_t i = 0; !field->is_target && i < field->names.size(); ++i) *input++ = !is_gap && i == number;
        if (++field == fields_.end()) field = fields_.begin();
      }
    }
  }

  CsvTable table_;
  const data::CsvOptions& options_ = table_.options;
  const bool fills_ = options_.bad_cells == "fill" || options_.bad_cells == "mean";
  char decimal_ = options_.decimal.value_or(0);
  std::vector<CsvField> fields_;               ///< the inputs, and then the target
  std::deque<std::vector<Stored>> blocks_{1};  ///< a value for each field, row by row; NaN is a gap to fill
  CsvTotals totals_;
  CsvTotals::Row numbers_;
  std::int64_t rows_since_numbers_ = 0;
  std::string first_fault_;
  data::Table<Input, Target> result_;
};

}  // namespace gradwell::detail

namespace gradwell::data {

template <std::floating_point Input, class Target>
requires std::floating_point<Target> || std::same_as<Target, std::int64_t> Table<Input, Target> read_csv(
    const std::filesystem::path& path, const CsvOptions& options) {
  detail::CsvText text(path, options);
  return detail::CsvReader<Input, Target>(text, options).read();
}

template <class>
ColumnInfo csv_column(const std::filesystem::path& path, const Column& column, const CsvOptions& options) {
  detail::CsvText text(path, options);
  const detail::CsvTable table(text, options);
  return {table.names[table.find(column)], table.is_text(table.find(column))};
}

}  // namespace gradwell::data
