#include <sys/stat.h>

#include <clocale>
#include <gradwell/io.hpp>
#include <locale>
#include <random>
#include <thread>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace {

using Texts = std::vector<std::string>;
using namespace std::string_literals;

class Csv : public InScratchFolder {
 protected:
  template <class Target = double>
  auto read(const std::string& text, const gw::data::CsvOptions& options = {}) {
    return gw::data::read_csv<double, Target>(file_with(text, "t.csv"), options);
  }

  template <class Target = double>
  static auto sample(const std::string& name, const gw::data::CsvOptions& options = {}) {
    return gw::data::read_csv<double, Target>(GRADWELL_FIXTURES "/faults/" + name, options);
  }
};

std::string as_utf16(const std::string& ascii, bool is_big_endian) {
  std::string bytes = is_big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : ascii) bytes += is_big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return bytes;
}

TEST_F(Csv, OneTableHoweverItWasSaved) {
  for (const std::string& text : {
           "a,b\n1.5,-2\n3,4000\n"s,
           "a,b\r\n1.5,-2\r\n3,4000"s,
           "a,b\r1.5,-2\r3,4e3\r"s,
           "\xEF\xBB\xBF\"a\",\"b\"\n\"1.5\",\"-2\"\n\"3\",\"4,000.0\"\n"s,
           as_utf16("a\tb\r\n1.5\t-2\r\n3\t4000\r\n", false),
           as_utf16("a;b\r\n1,5;-2\r\n3;4000\r\n", true),
           "a;b\n1,5;\xE2\x88\x92"
           "2\n3;4.000\n"s,
           "sep=|\na|b\n150%|(2)\n+3|$4 000\n"s,
           "Sales\n\nExported today, by me\n\n a , b \n\n1.5, -2\n,\n3, 4000\n\n"s,
           "Sales;;\n;;\na;b;\n1,5;-2;\n3;4000;\n"s,
           "# made by savetxt, once\n# a,b\n1.5,-2\n3,4000\n"s,
           ",a,b\n0,1.5,-2\n1,3,4000\n"s,
           "\"a\"\t\"b\"\n\"1\"\t1.5\t-2\n\"2\"\t3\t4000\n"s,
           "a,b\n1.5,-2,\n3,4000,\n"s,
       }) {
    SCOPED_TRACE(text);
    EXPECT_HOLDS(read(text).inputs, {1.5, -2, 3, 4000}, 0);
    const auto table = read(text, {.target = "b"});
    EXPECT_EQ(table.columns, Texts{"a"});
    EXPECT_HOLDS(table.dataset().targets, {-2, 4000}, 0);
  }
}

TEST_F(Csv, WithNoHeaderNoRowIsLost) {
  for (const char* text :
       {"1,2\n3,4\n", "Title\n\n1,2\n3,4\n", "Title;\n1;2\n3;4\n", "1\n2\n3\n4\n", "x\n1\n2\n3\n4\n"})
    EXPECT_HOLDS(read(text).inputs, {1, 2, 3, 4}) << text;
  EXPECT_HOLDS(read("ann,1,2\nbob,3,4\n", {.target = -1, .columns = {1}}).targets, {2, 4});
  EXPECT_FAILS("line 1, column 2: the cell is empty", read("ann,,\nbob,3,4\ncy,5,6\n", {.columns = {1, 2}}));
  EXPECT_FAILS("line 1, column 1: \"NA\" is not a number", read("NA,NA\n3,4\n5,6\n"));
  EXPECT_FAILS("line 1: there are 2 cells", read("1,2\n3,4,5\n6,7,8\n"));
  EXPECT_FAILS("there is no header, so no column is named \"y\"", read("1,2\n3,4\n", {.target = "y"}));
}

TEST_F(Csv, NotesAroundATableDoNotDecideItsLayout) {
  EXPECT_HOLDS(read("1,5;2,5\n3,5;4,5\nSource: A, B, C\n", {.skip_footer = 1}).inputs, {1.5, 2.5, 3.5, 4.5});
  EXPECT_HOLDS(read("Price, EUR\n1,5;2\n1,5;3\n").inputs, {1.5, 2, 1.5, 3});
  EXPECT_HOLDS(read("x,tags\n1,a;b\n2,c;d\n", {.columns = {0}}).inputs, {1, 2});
  EXPECT_HOLDS(read("Samples,2\n\nname,y\na,2\nb,4\n", {.columns = {"y"}}).inputs, {2, 4});
  EXPECT_HOLDS(read("  1   20\n300  4 \n", {.delimiter = ' '}).inputs, {1, 20, 300, 4});
  EXPECT_EQ(read<std::int64_t>("x,y\n1,-1.0\n2,+1\n3,1.000e+00\n4,-1\n", {.target = 1}).classes, (Texts{"-1", "1"}));
}

TEST_F(Csv, LabelsBecomeClasses) {
  const std::string text = "note,Größe,kind\n\"two\r\nlines, \"\"quoted\"\"\",1,dog\n5\" nail,2,\"=cat\"\nx,TRUE,dog\n";
  const auto table = read<std::int64_t>(text, {.target = "Kind", .text_columns = "skip"});
  EXPECT_EQ(table.columns, Texts{"Größe"});
  EXPECT_EQ(table.skipped_columns, Texts{"note"});
  EXPECT_EQ(table.classes, (Texts{"=cat", "dog"}));
  EXPECT_EQ(table.lines, (std::vector<std::int64_t>{2, 4, 5}));
  EXPECT_HOLDS(table.inputs, {1, 2, 1});
  EXPECT_HOLDS(table.targets, {1, 0, 1});
  EXPECT_EQ(read<std::int64_t>(text, {.target = 0, .columns = {1}}).classes[1], "two\nlines, \"quoted\"");
  EXPECT_HOLDS(read<std::int64_t>(text, {.target = 2, .columns = {1}, .classes = {"dog", "hen", "=cat"}}).targets,
               {0, 2, 0});
  EXPECT_FAILS(R"(line 4, column 3 ("kind"): "=cat" is none of the classes)",
               read<std::int64_t>(text, {.target = 2, .columns = {1}, .classes = {"dog"}}));
  EXPECT_EQ(read("a,b\n1,\n2,NA\n", {.text_columns = "skip"}).skipped_columns, Texts{"b"});
  EXPECT_FAILS("read it as classes", read(text, {.target = 2, .columns = {1}}));
  EXPECT_FAILS("the column holds text", read(text, {.target = 1, .bad_cells = "fill"}));
  EXPECT_HOLDS(read<std::int64_t>("x,y\n1,10\n2,2.0\n", {.target = "y"}).targets, {10, 2});
}

TEST_F(Csv, ABadCellGivesItsPlaceOrFollowsTheRule) {
  const std::string text = "a,b,y\n1,2,3\n\n5,,7\n9,1O,11\n13,6,15\n";
  EXPECT_FAILS("t.csv, line 4, column 2 (\"b\"): the cell is empty", read(text));
  EXPECT_HOLDS(read(text, {.columns = {"a"}}).inputs, {1, 5, 9, 13});
  const auto dropped = read(text, {.target = "y", .bad_cells = "drop_row"});
  EXPECT_HOLDS(dropped.targets, {3, 15});
  EXPECT_EQ(dropped.dropped_rows, 2);
  EXPECT_HOLDS(read(text, {.columns = {"b"}, .bad_cells = "mean"}).inputs, {2, 4, 4, 6});
  EXPECT_HOLDS(read(text, {.columns = {"b"}, .bad_cells = "fill", .fill_value = -1}).inputs, {2, -1, -1, 6});
  EXPECT_FAILS("line 4, column 2", read(text, {.target = "b", .bad_cells = "mean"}));
  EXPECT_FAILS("\"1e39\" is too large", gw::data::read_csv(file_with("a\n1e39\n")));
}

TEST_F(Csv, WhatHasTwoReadingsIsNotGuessed) {
  for (const auto& each : std::vector<std::pair<std::string, const char*>>{
           {"a;b\n1.234;2\n", "set the option decimal"},
           {"a,b\n\"1,234\",2\n", "set the option decimal"},
           {"a;b\n1,5;2,5\n3.5;4\n", R"(line 3, column 1 ("a"): "3.5" does not have the file's decimal mark)"},
           {"x\n1,5\n2,5\n", "two columns, or one with decimal commas"},
           {"0,1,2\n5,6,8\n", "set the option header"},
           {"a,b\n1,5,2,5\n3,5,4,5\n", "line 1"},

           {"a,b\n1,2\n3,4\n5", "line 4: there are 1 cells, but the table has 2"},
           {"a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4: there are 3 cells"},
           {"a,b\n1,2\n3,4\n5,\"6\n7,8\n", "line 4: a quote is never closed"},
           {"a,b\nm,s\n1,2\n3,4\n", "line 2, column 1"},
           {"a,b\n1,2\n3,4\n5,01.02.2024\n", "is not a number"},
           {"a,b\n", "no rows of data"},
           {"month;a\n01.2020;1,250\n02.2020;2,375\n", "\"1,250\" may have a fraction"},
           {"0,1,2,label\n1.5,2,3,cat\n", "set the option header"},
           {"0,1\n1.5,2\n", "set the option header"},
           {"1,Drama|War|7\n2,Kids|Fun|8\n", "set the option delimiter"},
           {"a;b,c\nd;e,f\n", "set the option delimiter"},
           {"x\ty\n2.000\t1\n800\t2\n", "set the option decimal"},
           {"name,city\nann,rome\nbob,oslo\n", "set the option header"},
           {"inf,#VALUE!\n1,2\n3,4\n", "line 1, column 1"},
           {"100 200 300\n400 500 600\n", "spaces may part its columns"},
           {"\n\n", "there are no rows"},
           {"a\0,\0b\0"s, "zero bytes"},
           {"PK\3\4", "save the sheet as CSV"},
       }) {
    EXPECT_FAILS(each.second, read(each.first)) << each.first;
  }
  EXPECT_HOLDS(read("a;b\n1.234;2\n", {.decimal = ','}).inputs, {1234, 2});
  EXPECT_HOLDS(read("x\n1,5\n2,5\n", {.delimiter = ';'}).inputs, {1.5, 2.5});
  EXPECT_HOLDS(read("0,1,2\n5,6,8\n", {.header = true}).inputs, {5, 6, 8});
  EXPECT_HOLDS(read("land,2019,2020\nx,5,7\n", {.columns = {"2020"}}).inputs, {7});
  EXPECT_HOLDS(read("name,x\nann,1\nTotal,1\n", {.columns = {"x"}, .skip_footer = 1}).inputs, {1});
  EXPECT_FAILS("the header has 2 names", read("a,b\n7,1,2\n8,3,4\n", {.target = "b", .header = true}));
  EXPECT_FAILS("2 columns are named \"a\"", read("a,a\n1,2\n", {.target = "a"}));
  EXPECT_FAILS("its columns are \"a\", \"b\"", read("a,b\n1,2\n", {.target = "c"}));
}

TEST_F(Csv, FilesAsOtherProgramsWriteThem) {
  const gw::data::CsvOptions skip{.text_columns = "skip"};
  for (const char* text : {
           "\"\";\"a\";\"b\"\n\"1\";1234,5;-0,5\n\"2\";3;1e-01\n",  // R's write.csv2
           "a\tb\nMazda RX4\t1234.5\t-0.5\nValiant\t3\t0.1\n",      // R's write.table
           ",0,1\n7,1234.5,-0.5\n2,3.0,0.1\n",                      // pandas
           "n;a;b\r\nx;1.234,50 €;-50%\r\ny;3,00 €;10%\r\n",        // Excel in German,
           "a;b\r\n1\u202F234,5;-0,5\r\n3;0,1\r\n",                 // in French,
           "a;b\r\n1'234.50;-0.5\r\n3;0.1\r\n",                     // in Switzerland,
           "a,b\r\n\"$1,234.50 \",($0.50)\r\n $3.00 , $ 0.10\r\n",  // and in the USA
           "Time,a,Note,b\n1/2/2024 10:00:00,1234.5,\"good,\nreally\",-0.5\n1/3/2024 9:00:00,3,bad,0.1",  // Google
                                                                                                          // Sheets
           "|1x3 Cross validator\n1234.5, Private, -.5, <=50K.\n3, ?, .1, >50K.\n",                       // UCI's Adult
           "Date;a;b;;\n10/03/2004;1234,5;-0,5;;\n11/03/2004;3;0,1;;\n;;;;\n",  // UCI's Air Quality
       }) {
    EXPECT_HOLDS(read(text, skip).inputs, {1234.5, -0.5, 3, 0.1}, 0) << text;
  }
  EXPECT_HOLDS(read("a\n1.0\n\"\"\n3.0\n", {.bad_cells = "mean"}).inputs, {1, 2, 3});  // pandas' NaN in one column
  EXPECT_HOLDS(read("\"x\"\n\"1\"\t5\n\"2\"\t7\n").inputs, {5, 7});                    // R's write.table of one column
  EXPECT_HOLDS(sample("table.csv.gz").inputs, {1.5, 4, 2.5, 5, 3.5, 6});
  EXPECT_HOLDS(sample("bar_in_text_nohead.csv", skip).inputs, {1, 3.5, 2, 4.5, 3, 2.5});
  EXPECT_FAILS("spaces may part its columns", sample("spaces_then_tab.data", skip));
  EXPECT_HOLDS(sample("spaces_then_tab.data", {.text_columns = "skip", .delimiter = ' '}).inputs,
               {20.5, 4, 110, 1, 15, 8, 300, 1, 31, 4, 90, 2});
  EXPECT_EQ(sample("hash_space_col.csv").columns, (Texts{"# of rooms", "price"}));
  EXPECT_EQ(read("# a,b\n1.000000000000000000e+00,2.000000000000000000e+00\n").columns, (Texts{"a", "b"}));
  EXPECT_HOLDS(read("# a,b\n1,2\n", {.target = "a"}).targets, {1});
}

TEST_F(Csv, BytesBecomeTextInOneEncoding) {
  EXPECT_FAILS("line 1: a byte is not UTF-8 text: set the option encoding", sample("cp1251.csv"));
  const auto table = sample<std::int64_t>("cp1251.csv", {.target = "вид", .encoding = "CP1251"});
  EXPECT_EQ(table.classes, (Texts{"кот", "пёс"}));
  EXPECT_HOLDS(table.inputs, {1.5, 2.5, 3.5});
  EXPECT_EQ(read("\uFEFFé\n1\n", {.encoding = "CP1252"}).columns, Texts{"é"});
  EXPECT_EQ(read(as_utf16("a\n1\n", false), {.encoding = "UTF-16LE"}).columns, Texts{"a"});
  EXPECT_FAILS("line 3: a byte is not", read("a\n1\n2\xC3"));
  EXPECT_FAILS("no encoding is named", read("a\n1\n", {.encoding = "none"}));
  EXPECT_FAILS("max_bytes = 30", sample("table.csv.gz", {.max_bytes = 30}));
  EXPECT_FAILS("cut short", read(content_of(GRADWELL_FIXTURES "/faults/table.csv.gz").substr(0, 30)));
}

TEST_F(Csv, PiecesOfALongFileJoinAnywhere) {
  const std::string row = "\"€\r\n\"\"\",12.5\r\n";  // 15 bytes, so the pieces end at many places in it
  std::string text = "kind,x\r\n";
  for (int i = 0; i < 15'000; ++i) text += row;
  const auto table = read<std::int64_t>(text, {.target = "kind"});
  EXPECT_EQ(table.classes, Texts{"€\n\""});
  EXPECT_EQ(table.inputs.to_vector(), std::vector<double>(15'000, 12.5));
  EXPECT_EQ(table.lines.back(), 30'000);
  EXPECT_FAILS("line 30002: a byte is not", read<std::int64_t>(text + "\xFF,1\r\n", {.target = "kind"}));
}

TEST_F(Csv, DosEndOfFileCountsOnlyAtTheEnd) {
  EXPECT_HOLDS(read("a,b\n1,2\n\x1A").inputs, {1, 2});
  EXPECT_HOLDS(read("a,b\n1,2\x1A").inputs, {1, 2});
  EXPECT_EQ(read<std::int64_t>("x,y\n1,k\x1A\n2,k\n", {.target = "y"}).classes.at(1), "k\x1A");
}

TEST_F(Csv, ComesThroughAPipe) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  std::thread writer([this] { std::ofstream(folder / "pipe") << "a,b\n1,2\n"; });
  EXPECT_HOLDS(gw::data::read_csv(folder / "pipe").inputs, {1, 2});
  writer.join();
}

TEST_F(Csv, LateRowsCanOverturnWhatTheFirstRowsShowed) {
  const auto after = [](const std::string& early, const std::string& late, int count) {
    std::string text = "a;b\n";
    for (int i = 0; i < 1100 + count; ++i) text += i < 1100 ? early : late;
    return text;
  };
  const gw::data::CsvOptions fill{.text_columns = "skip", .bad_cells = "fill"};
  EXPECT_EQ(read(after("1;2\n", "1;2.5\n", 1)).inputs.to_vector().back(), 2.5);
  EXPECT_EQ(read(after("1;\n", "1;7\n", 1), fill).inputs.to_vector().back(), 7);
  EXPECT_FAILS("line 1102, column 2", read(after("1;1,234\n", "1;2.5\n", 1), fill));
  EXPECT_FAILS("the column has many words", read(after("1;2\n", "1;C7\n", 50), fill));
}

TEST_F(Csv, NumbersAreRoundedCorrectly) {
  std::mt19937_64 random(0);
  std::string text = "x\n";
  std::vector<double> expected;
  for (int i = 0; i < 2000; ++i) {
    const std::string digits = std::to_string(random() >> random() % 64);
    const std::size_t point = random() % digits.size();
    text += digits.substr(0, point) + "." + digits.substr(point) + "\n";
    expected.push_back(std::strtod((digits + "e-" + std::to_string(digits.size() - point)).c_str(), nullptr));
  }
  EXPECT_EQ(read(text, {.keep_totals = true}).inputs.to_vector(), expected);
}

TEST_F(Csv, AHeaderOfNumbersIsNotTakenAsData) {
  const gw::data::CsvOptions fill{.text_columns = "skip", .bad_cells = "fill"};
  for (const char* name : {"years_header.csv", "pd_series_noindex.csv", "one_numeric_name.csv"})
    EXPECT_FAILS("line 1: this row may be data or the columns' names: set the option header", sample(name, fill));
  for (const char* text : {"land,1990,2000\nA,1500,2500\nB,1700,3100\n", "id,2019,2020\n1,5,7\n2,6,9\n",
                           "s,400,410\nA,0.1,0.3\nB,0.2,0.1\n", "s,0.25,0.5\nA,10.5,20.5\nB,12.5,22.5\n",
                           "0,1\n15,27\n31,44\n", "0\n15\n27\n"})
    EXPECT_FAILS("set the option header", read(text, fill)) << text;
  EXPECT_HOLDS(sample("pd_series_noindex.csv", {.header = true}).inputs, {1.5, 2.5, 3.5});
  EXPECT_HOLDS(sample("pd_series.csv").inputs, {1.5, 2.5, 3.5});
  EXPECT_HOLDS(read("0,1\n1,3\n2,5\n").inputs, {0, 1, 1, 3, 2, 5});
  gw::data::CsvOptions all_text{.target = -1, .text_columns = "skip"};
  EXPECT_FAILS("set the option header", sample<std::int64_t>("noheader_alltext.csv", all_text));
  all_text.header = false;
  EXPECT_HOLDS(sample<std::int64_t>("noheader_alltext.csv", all_text).targets, {0, 1, 0, 1});
  const std::string words = "colour,size\nred,S\nred,M\nblue,S\nred,S\n";
  EXPECT_FAILS("set the option header", read(words, {.text_columns = "one_hot"}));
  EXPECT_HOLDS(read(words, {.text_columns = "skip", .categories = {{"size", {"S", "M"}}}}).inputs,
               {1, 0, 0, 1, 1, 0, 1, 0});
  EXPECT_EQ(read("#f00,red\n#0f0,green\n", {.text_columns = "skip", .header = false}).lines.size(), 2U);
}

TEST_F(Csv, AHeaderOverRowNumbersAndTextIsNotFilledIn) {
  for (const char* text : {",kind\n0,cat\n1,dog\n", "\"kind\"\n\"1\",\"cat\"\n\"2\",\"dog\"\n"}) {
    EXPECT_FAILS("set the option header", read(text, {.text_columns = "one_hot", .bad_cells = "fill"})) << text;
    EXPECT_HOLDS(read(text, {.text_columns = "one_hot", .header = true}).inputs, {1, 0, 0, 1}) << text;
  }
}

TEST_F(Csv, NoRuleForBadCellsMakesNumbersOfOtherThings) {
  for (const char* rule : {"error", "drop_row", "fill", "mean"}) {
    const gw::data::CsvOptions options{.text_columns = "skip", .bad_cells = rule};
    EXPECT_FAILS("column 1 (\"ticket\")", sample("mixed_code_column.csv", options));
    EXPECT_FAILS("set the option decimal", sample("two_decimal_marks.tsv", options));
    EXPECT_FAILS("decimal mark",
                 sample("two_decimal_marks.tsv", {.bad_cells = rule == "drop_row"s ? "fill" : rule, .decimal = ','}));
  }
  EXPECT_EQ(sample("mixed_code_column.csv", {.skip_columns = {"ticket"}}).inputs.shape(), (gw::Shape{5, 2}));
  EXPECT_HOLDS(read("a\n1\nunknown\n3\nunknown\n8\n", {.bad_cells = "mean"}).inputs, {1, 4, 3, 4, 8});
  EXPECT_FAILS("line 2", read("a,b\nm,s\n1,2\n3,5\n", {.bad_cells = "fill"}));
  EXPECT_HOLDS(read("a,b\nm,s\n1,2\n3,5\n", {.skip_lines = {2}}).inputs, {1, 2, 3, 5});
  EXPECT_FAILS("skip_footer to 1", sample("source_footer.csv", {.text_columns = "skip"}));
  EXPECT_FAILS("skip_footer to 2",
               read("n,v\nA,1\nB,2\n\nSource: me,\nIn 2020,\n", {.columns = {"v"}, .bad_cells = "fill"}));
}

TEST_F(Csv, TotalsAreJudgedByTheirNumbers) {
  const gw::data::CsvOptions skip{.text_columns = "skip"};
  EXPECT_FAILS("line 5: by its numbers this row looks like a total", sample("total_de.csv", skip));
  EXPECT_HOLDS(sample("total_de.csv", {.columns = {"Menge"}, .skip_footer = 1}).inputs, {1, 2, 3});
  EXPECT_HOLDS(sample("total_de.csv", {.columns = {"Menge"}, .skip_footer = 0}).inputs, {1, 2, 3, 6});
  EXPECT_HOLDS(sample("total_de.csv", {.columns = {"Menge"}, .keep_totals = true}).inputs, {1, 2, 3, 6});
  EXPECT_HOLDS(sample("total_false.csv", skip).inputs, {101, 6.5, 95, 7.5, 110, 6.1});
  for (const auto& each : std::vector<std::pair<std::string, const char*>>{
           {"n,v\na,100\nb,200\nTotal,300\n", "skip_footer to 1"},
           {"id,name,a\n1,x,1\n2,y,3\n,Total sales,4\nSource: me,,\n", "skip_footer to 2"},
           {"n,v\na,5\nb,7\n合計,12\n", "skip_footer to 1"},
           {"a,b\n12,5.5\n31,2.25\n9,1\n52,8.75\n", "skip_footer to 1"},
           {"n,v\na,10.4\nb,20.4\nc,33.4\nx,64.3\n", "skip_footer to 1"},  // rounded after the sum was taken
           {"n,v,w\na,-15.5,3\nb,27.25,-8\nc,-31,2\nx,-19.25,-3\n", "skip_footer to 1"},
           {"n,v,w\na,120,5.5\nb,341,9.1\nc,55,3.2\nØ,172,5.93\n", "skip_footer to 1"},
           {"n,count,price\na,3,9.5\nb,5,2.5\nc,4,6\nx,12,6\n", "skip_footer to 1"},
           {"n,v\na,15\nb,27\nc,31\nx,73\nSource: me,\n", "skip_footer to 2"},
           {"n,v\nWorld,1523\na,1000\nb,423\nc,100\n", "skip_lines to 2"},
           {"n,v\na,1000\nb,423\nEU,1523\nf,100\n", "skip_lines to 4"},
           {"n,v\na,120\nb,341\nx,461\nc,55\nd,70\ny,125\n", "skip_lines to 4"},
           {"n,v\na,121\nx,121\nb,55\nc,70\ny,125\nd,300\ne,11\nz,311\nall,557\n", "skip_footer to 1"},
       }) {
    EXPECT_FAILS(each.second, read(each.first, {.text_columns = "skip", .bad_cells = "fill"})) << each.first;
  }
  EXPECT_EQ(read("n,v\na,0.001\nb,91234\nc,0.002\nd,91234\ne,0.003\n", skip).lines.size(), 5U);
  EXPECT_EQ(read("n,v\na,10\nb,20\nc,30\n", skip).lines.size(), 3U);
  EXPECT_EQ(read("n,v\na,1\nb,2\nc,3\nd,5\ne,8\n", skip).lines.size(), 5U);
}

TEST_F(Csv, OrdinaryTablesHaveNoTotals) {
  std::mt19937 random(0);
  for (int round = 0; round < 120; ++round) {
    std::string text = "name,a,b\n";
    const std::size_t rows = 6 + random() % 40;
    for (std::size_t row = 0; row < rows; ++row) {
      const auto cell = [&] {
        const std::int64_t choices[]{std::int64_t{1} << row, static_cast<std::int64_t>(random() % 3),
                                     static_cast<std::int64_t>(random() % 41) - 20,
                                     static_cast<std::int64_t>(random() % 100'000 >> random() % 12)};
        return "," + std::to_string(choices[round % 4]);
      };
      ((text += "x" + cell()) += cell()) += '\n';
    }
    EXPECT_EQ(read(text, {.text_columns = "skip"}).lines.size(), rows);
  }
}

TEST_F(Csv, QuotesCanBeText) {
  EXPECT_FAILS("line 2: a quote may be text", sample("tsv_quote.tsv", {.columns = {"score"}}));
  EXPECT_HOLDS(sample("tsv_quote.tsv", {.columns = {"score"}, .quoting = false}).inputs, {1, 0, 1, 1});
  EXPECT_HOLDS(sample("tsv_quote.tsv", {.columns = {"score"}, .quoting = true}).inputs, {1, 1});
  EXPECT_HOLDS(read("text,y\n\"good, really\nyes\",1\nbad,0\n", {.columns = {"y"}}).inputs, {1, 0});
}

TEST_F(Csv, MeasurementsAreNoClasses) {
  std::string text = "x,y\n";
  for (int i = 0; i < 30; ++i) text += "1," + std::to_string(i) + ".5\n";
  EXPECT_FAILS("holds measurements, and no classes", read<std::int64_t>(text, {.target = "y"}));
}

TEST_F(Csv, OnlySmallLabelsKeepTheirNumbers) {
  EXPECT_FAILS("2 labels up to 90000, perhaps codes: set the option classes",
               sample<std::int64_t>("sparse_labels.csv", {.target = "code"}));
  EXPECT_HOLDS(sample<std::int64_t>("sparse_labels.csv", {.target = "code", .classes = {"10000", "90000"}}).targets,
               {1, 0, 1});
  EXPECT_HOLDS(read<std::int64_t>("x,y\n1,3\n2,0\n4,1\n", {.target = "y"}).targets, {3, 0, 1});
  EXPECT_EQ(read<std::int64_t>("x,y\n1,b\nx,y\n2,a\n", {.target = "y", .bad_cells = "drop_row"}).classes,
            (Texts{"a", "b"}));
}

// The columns and their order are those of pandas.get_dummies, which puts them last.
TEST_F(Csv, TextBecomesOneHotColumns) {
  const auto train = read("town,doors,y\nRome,4,1\nOslo,2.0,2\nRome,2,7\n",
                          {.target = "y", .text_columns = "one_hot", .one_hot = {"doors"}});
  EXPECT_EQ(train.columns, (Texts{"town=Oslo", "town=Rome", "doors=2", "doors=4"}));
  EXPECT_HOLDS(train.inputs, {0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1, 0});

  gw::data::CsvOptions options{.target = "y", .categories = train.categories};
  const std::string test = "town,doors,y\nRome,2,1\nBern,4,2\nRome,,7\n";
  EXPECT_FAILS(R"(line 3, column 1 ("town"): "Bern" is none of the categories)", read(test, options));
  options.bad_cells = "drop_row";
  EXPECT_HOLDS(read(test, options).inputs, {0, 1, 1, 0});
  options.bad_cells = "mean";
  const auto filled = read(test, options);
  EXPECT_EQ(filled.columns, train.columns);
  EXPECT_HOLDS(filled.inputs, {0, 1, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0});
  EXPECT_EQ(filled.filled_cells, 2);

  const auto unnamed = read("1,a\n2,b\n", {.text_columns = "one_hot"});
  EXPECT_HOLDS(read("5,b\n", {.categories = unnamed.categories}).inputs, {5, 0, 1});
  EXPECT_HOLDS(read("x,z,area\n1,9,NA\n2,9,EU\n", {.columns = {"x"}, .categories = {{"area", {"NA", "EU"}}}}).inputs,
               {1, 1, 0, 2, 0, 1});
  EXPECT_FAILS("set text_columns", read(test, {.target = "y"}));
}

TEST_F(Csv, IdsAreNotMadeOneHot) {
  std::string text = "id,x\n";
  for (int i = 0; i < 30; ++i) text += "n" + std::to_string(i) + ",1\n";
  EXPECT_FAILS("\"id\" has 30 or more different values", read(text, {.text_columns = "one_hot"}));
  EXPECT_EQ(read(text, {.one_hot = {"id"}}).inputs.size(1), 31);
  EXPECT_EQ(read(text, {.text_columns = "one_hot", .skip_columns = {"id"}}).columns, Texts{"x"});
  // Refused at the limit, before the bad row is reached.
  EXPECT_FAILS("has 11 or more", read(text + "1,2,3\n", {.one_hot = {"id"}, .max_categories = 10}));
  EXPECT_FAILS("more than max_bytes", read(text, {.max_bytes = 1000, .one_hot = {"id"}}));
}

TEST_F(Csv, TheLocalePlaysNoPart) {
  struct Comma : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new Comma));
  (void)std::setlocale(LC_NUMERIC, "de_DE.UTF-8");  // too, where it is installed
  EXPECT_HOLDS(read("x\n1.5\n").inputs, {1.5});
  std::locale::global(before);
}

}  // namespace
