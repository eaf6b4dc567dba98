import { Readable } from 'node:stream';
import { describe, expect, it } from 'vitest';
import { formatMoney } from '#contracts/money';
import { readBill } from '#finance/bills/bill';
import { readAttestedSpend } from '#finance/corrections/attested-spend';
import { readTable } from '#tabular/table';

const layout = {
  expected: 'date, model and amount',
  recognise: (header) =>
    header.has('date', 'model', 'amount')
      ? (row) => [
          new Date(row.time('date') ?? row.missing('date')).toISOString().replace('T00:00:00.000Z', ''),
          row.text('model'),
          formatMoney((row.amount('amount') ?? row.missing('amount')).value),
          ...(header.has('input_tokens') ? [row.count('input_tokens')] : []),
        ]
      : undefined,
};

async function read(text) {
  const rows: any[] = [];
  for await (const row of readTable(Readable.from([Buffer.from(text)]), layout)) rows.push(row);
  return rows;
}

const CLEAN = [
  ['2027-01-02', 'gpt-5', '1234.5'],
  ['2027-01-13', 'o3', '-0.125'],
];

describe('a table as people save it', () => {
  it.each([
    ['clean', 'date,model,amount\n2027-01-02,gpt-5,1234.5\n2027-01-13,o3,-0.125'],
    ['German', '\ufeffsep=;\r\nDate;Model;Amount\r\n02.01.2027;gpt-5;1.234,50\r\n13.01.27;o3;-0,125\r\n'],
    ['American', 'date,model,amount\n1/2/2027,gpt-5,"$1,234.50"\n1/13/2027 12:00:00 AM,o3,($0.125)\n'],
    ['British', 'date\tmodel\tamount\n02/01/2027\tgpt-5\t1 234.5\n13/01/2027\to3\t-1.25E-1\n'],
    ['spelt out', 'date, model, amount\n"Jan 2, 2027", "gpt-5", 1234.5 USD\n13-Jan-27, o3, −0.125\n'],
    ['counted', 'date,model,amount\n46389,gpt-5,1234.5\n1799798400,o3,-.125\n'],
    [
      'a report',
      'Costs; January, 2027\n\n,,\n DATE ,Model,Amount,\n2027/1/2,gpt-5,1234.5,\n,,\n DATE ,Model,Amount,\n20270113,o3,-0.125\nTotal,,1234.375\n',
    ],
    [
      'with notes',
      'date,model,amount,note\n2027-01-02,gpt-5,1234.5,"a, b\nc, d, e, f"\n2027-01-13,o3,-0.125,a 5" disk',
    ],
    ['without its empty cells', 'date,model,amount,note\n2027-01-02,gpt-5,1234.5,x\n2027-01-13,o3,-0.125\n'],
    [
      'UTF-16',
      Buffer.from('\ufeffdate\tmodel\tamount\r\n2027-01-02\tgpt-5\t1234.5\r\n2027-01-13\to3\t-0.125\r\n', 'utf16le'),
    ],
  ])('%s', async (_, text) => expect(await read(text)).toEqual(CLEAN));

  it('lets a later value settle an earlier one', async () => {
    expect(await read('date;model;amount\n2027-01-02;a;1.234\n2027-01-02;b;0,5')).toMatchObject([
      { 2: '1234' },
      { 2: '0.5' },
    ]);
    expect((await read('date;model;amount\n2027-01-02;a;1.234\n2027-01-02;b;0.5'))[0][2]).toBe('1.234');
  });

  it.each([
    ['12.30.2026 12.01.2026', '2026-12-30 2026-12-01'],
    ['12.01.2026 25.11.26', '2026-01-12 2026-11-25'],
    ['26-11-24 26-12-03', '2026-11-24 2026-12-03'],
    ['26.12.03 26.11.24', '2026-12-03 2026-11-24'],
    ['24/11/26 03/12/26', '2026-11-24 2026-12-03'],
    ['11/24/26 12/3/26', '2026-11-24 2026-12-03'],
  ])('reads %s in the order that the file shows', async (written, days) => {
    const rows = await read(`date,model,amount\n${written.replace(' ', ',a,1\n')},a,1`);
    expect(rows.map(([day]) => day).join(' ')).toBe(days);
  });

  it('reads counts, zones and long zeros', async () => {
    const rows = await read(
      'date,model,amount,Input Tokens\n2027-01-02T01:30:00.1234+05:30,b,0E-6176,11512.0\n2027-01-02,a,1.234,"1,000"',
    );
    expect(rows).toEqual([
      ['2027-01-01T20:00:00.123Z', 'b', '0', 11_512],
      ['2027-01-02', 'a', '1.234', 1000],
    ]);
  });

  it('reads a fraction of a second of any length', async () =>
    expect(await read('date,model,amount\n2027-01-02T00:00:00.0123456789012Z,a,1')).toEqual([
      ['2027-01-02T00:00:00.012Z', 'a', '1'],
    ]));

  it.each([
    ['date,model,amount\n01/02/2027,a,1', /line 2: date: "01\/02\/2027" could have the day or the month first/],
    ['date,model,amount\n13/01/2027,a,1\n01/02/2027,a,1\n01/13/2027,a,1', /line 3: date: "01\/02\/2027" could/],
    ['date;model;amount\n\n2027-01-02;a;1,234', /line 3: amount: "1,234" could have a decimal or a thousands/],
    ['date,model,amount\n2027-01-02,"a\nb",1\n2027-02-30,a,1', /line 4: date: "2027-02-30" is not a date/],
    ['date,model,amount\n2027-01-02,a,1,234.50', /line 2: row: has 4 cells under 3 columns/],
    ['date,model,amount\n2027-01-02,a,€5', /is in €, and the books are in USD/],
    ['date,model,amount\n2027-01-02,a,5 EUR', /is in EUR/],
    ['date,model,amount\n2027-01-02,a,"1,23,4.5"', /is not a number/],
    ['date,model,amount\n1.8E+09,a,1', /lost digits/],
    ['date,model,amount\n,a,1', /line 2: date: is empty/],
    ['date,model,amount\n2027-01-02,"a,1\n', /line 2: row: has a quote that is never closed/],
    ['date,model,amount,Amount\n2027-01-02,a,1,2', /amount: is the name of two columns/],
    [Buffer.from('date,model,amount\n2027-01-02,café,1', 'latin1'), /is not UTF-8/],
    ['date,model,Amount (€)\n2027-01-02,a,5', /line 1: Amount \(€\): is in €/],
    ['date,model,amount\n2027-01-02,a,#DIV/0!', /line 2: amount: "#DIV\/0!" is a spreadsheet's error/],
    ['date,model,amount\n#VALUE!,a,5', /line 2: date: "#VALUE!" is a spreadsheet's error/],
    ['date,model,amount\n#N/A,a,5', /line 2: date: "#N\/A" is a spreadsheet's error/],
    ['date,model,amount,input_tokens\n2027-01-02,a,5,#N/A', /line 2: input_tokens: "#N\/A" is a spreadsheet's error/],
    ['date,model,amount\n2027-01-02,#REF!,5', /line 2: model: "#REF!" is a spreadsheet's error/],
    ['id,date,model,amount\n#1042,2027-01-02,a,lots', /line 2: amount: "lots" is not a number/],
    ['client,date,model,amount\nTotal Energies,2027-01-02,a,€5', /line 2: amount: "€5" is in €/],
    ['date,model,amount\n12.01.2026,a,1\n12.30.2026,a,1', /line 2: date: "12.01.2026" could have the day or the month/],
    ['date,model,amount\n26-11-24,a,1\n26-11-25,a,1', /line 2: date: "26-11-24" could have the day or the year first/],
    ['date,model,amount\n2027-01-02 09:30+15:00,a,1', /line 2: date: .* has an offset that no time zone has/],
    ['date,model,amount\n2027-01-02 09:30-01:60,a,1', /line 2: date: .* has an offset that no time zone has/],
    ['id,date,model,amount\n#7,1799798400,a,€5', /line 2: amount: "€5" is in €/],
    ['id,date,model,amount\n#7,,a,5', /line 2: date: is empty/],
    ['id,date,model,amount\n#general,soon,a,5', /line 2: date: "soon" is not a date/],
    ['client,date,model,amount\nSum-Up,"Jan 2, 2027",a,#REF!', /line 2: amount: "#REF!"/],
    ['client,date,model,amount\nTotal,46389,a,lots', /line 2: amount: "lots"/],
    ['client,date,model,amount\nada,2027-01-02,a,5\nTotal Energies,,a,5', /line 3: date: is empty/],
    ['date,model,amount\n2027-01-02,a,1\nJan 3 2027', /line 3: amount: is empty/],
    [
      'date,model,amount,note\n2027-01-02,a,1,"big\n2027-01-03,a,2,"ok"',
      /line 2: row: has a quote that takes in the rows/,
    ],
    [
      'date,model,amount,note\r2027-01-02,a,1,"big\r2027-01-03,a,2,12"',
      /line 2: row: has a quote that takes in the rows/,
    ],
    [
      'user,date,model,amount\n"ada,2027-01-02,a,1\n"bo",2027-01-03,a,2',
      /line 2: row: has a quote that takes in the rows/,
    ],
    ['date,model,amount,input_tokens\n2027-01-02,a,1,5\n2027-01-03,a,2\n', /line 3: row: has 3 of 4 cells/],
    ['date,model,amount,note\n2027-01-02,a,1,x\n2027-01-03,a,2', /line 3: row: has 3 of 4 cells/],
    [
      'date,model,amount,input_tokens\n2027-01-02,a,1,\n2027-01-03,a,2\n2027-01-04,a,2,5',
      /line 3: row: has 3 of 4 cells/,
    ],
    ['a,b\n1,2', /No header row was found: expected date, model and amount/],
    ['', /The file is empty/],
  ])('names the cause in %j', (text, message) => expect(read(text)).rejects.toThrow(message));
});

describe('rows of totals', () => {
  const HEAD = 'date,user,model,amount';
  const ROWS = '2027-01-02,ada,a,1\n2027-01-02,bo,a,2';
  const amounts = async (...lines) => (await read([HEAD, ...lines].join('\n'))).map((row) => row[2]).join(' ');

  it.each([
    '2027-01-02,Total,,3',
    '2027-01-02,Subtotal,a,3.01',
    '2027-01-02,,a Total,3\n2027-01-02,,Daily total,3',
    '2027-01-02,bo Total,,3',
    '2027-01-02,,All models,3',
    '2027-01-02 Total,,,3',
    ',Total spend,,3',
    'Grand total,,,99',
    '# Exported on Jan 3, 2027\n#checked, twice\n#2027-01-02,cy,a,5\nPrepared by Ada',
  ])('leaves out %j', async (total) => expect(await amounts(ROWS, total, '2027-01-03,cy,a,4')).toBe('1 2 4'));

  it('follows totals of days and of months, below or above their rows', async () => {
    const [first, second, month] = ['2027-01-02,Total,,3', '2027-01-03,Total,,4', '2027-01-31,Total,,7'];
    const row = '2027-01-03,cy,a,4';
    expect(await amounts(ROWS, first, row, second, month)).toBe('1 2 4');
    expect(await amounts(ROWS, row, first, second, month)).toBe('1 2 4');
    expect(await amounts(month, first, ROWS, second, row)).toBe('1 2 4');
  });

  it('counts a row once while its date is in doubt', async () =>
    expect(await amounts('1/2/2027,ada,a,1', '1/2/2027,Total,,1', '1/13/2027,bo,a,2', '1/13/2027,Total,,3')).toBe(
      '1 2',
    ));

  it('keeps a name that begins like a total, and a row with no name', async () =>
    expect(await amounts('2027-01-02,ada,a,1', '2027-01-02,Total Energies,a,1', '2027-01-02,,,5')).toBe('1 1 5'));

  it.each([
    [[ROWS, '2027-01-02,,a,3'], '1 2 3'],
    [[ROWS, '2027-01-02T09:30:00Z,bo,,3'], '1 2 3'],
    [['2027-01-02,ada,a,5', '2027-01-03,ada,,5'], '5 5'],
  ])('keeps the last row of %j, which equals the sum by chance', async (lines, kept) =>
    expect(await amounts(...lines)).toBe(kept),
  );

  it("keeps OpenAI's blank line items, and its quiet days that have only the times", async () => {
    const day = '1799798400,1799884800';
    const text = `start_time,end_time,amount_value,line_item\n${day},8,gpt-5\n${day},8,\n1799884800,1799971200`;
    expect(await readBill('bill', Readable.from([Buffer.from(text)]))).toMatchObject({
      days: ['2027-01-13', '2027-01-14'],
      totals: [{ cost: '8' }, { cost: '8' }],
    });
  });

  it.each([
    [[ROWS, '2027-01-02,bo,,3'], /line 4: row: gives the sum of rows above it/],
    [[ROWS, '2027-01-02,Total,a,5'], /line 4: user: "Total" is not the sum of the rows above it/],
    [['2027-01-02,Total,,5', ROWS], /line 2: user: "Total" is not the sum of the rows above or below it/],
    [[ROWS, '2027-01-02,Total Energies,a,3'], /line 4: row: gives the sum of rows above it/],
    [[ROWS, '2027-01-02,ada Total,a,1'], /line 4: user: "ada Total" is not the sum/],
    [[ROWS, '2027-01-03,cy Total,,4', '2027-01-03,cy,a,4'], /line 4: user: "cy Total" is not the sum/],
    [[ROWS, '2027-01-02,,,3'], /line 4: row: gives the sum of rows above it/],
  ])('asks about %j', (lines, message) => expect(amounts(...lines)).rejects.toThrow(message));

  it.each([
    'usage_date_utc,model,token_type,cost_usd\n2027-01-02,Claude Opus 4,output,8\n2027-01-02,Total,,8',
    'start_time,amount_value,line_item\n1799798400,8,"gpt-5, input"\n1799798400,8,Subtotal',
    'date,model,amount,input_tokens,output_tokens\n2027-01-02,gpt-5,8,1,1\n2027-01-02,gpt-5 Total,8,,',
  ])('leaves the total out of the bill %j', async (text) =>
    expect((await readBill('bill', Readable.from([Buffer.from(text)]))).totals).toMatchObject([{ cost: '8' }]),
  );
});

describe('a table of attested spend', () => {
  const attested = (text) => readAttestedSpend(Readable.from([Buffer.from(text)]));

  it('knows the headings that an import knows', async () =>
    expect(await attested('Tenant,Team,Timestamp,Cost,Prompt tokens\nacme,search,2027-01-02,2,500')).toEqual([
      {
        tenant_id: 'acme',
        time: '2027-01-02',
        attributes: { team_id: 'search' },
        usage: { cost: '2', input_tokens: 500 },
      },
    ]));

  it('books neither its total nor its currency', async () =>
    expect(await attested('Tenant,Cost (USD),Currency\nacme,2,USD\nbeta,0.5,usd\nTotal,2.5,')).toEqual(
      await attested('tenant_id,cost\nacme,2\nbeta,0.5'),
    ));

  it.each([
    ['tenant_id,cost,currency\nacme,2,EUR', /line 2: currency: "EUR" is in EUR/],
    ['tenant_id,cost £\nacme,2', /line 1: cost £: is in £/],
    ['tenant_id,cost\nacme,2\nTotal,3', /"Total" is not the sum of the rows above it/],
  ])('names the cause in %j', (text, message) => expect(attested(text)).rejects.toThrow(message));
});
